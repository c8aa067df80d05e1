PYTHON ?= python3
VENV := .venv
BIN := $(CURDIR)/$(VENV)/bin
# Notebooks name the kernel "python3"; this makes it the environment's own.
export PATH := $(BIN):$(PATH)
export JUPYTER_PREFER_ENV_PATH := 1
# The tests start many processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE
RENDER := "$(BIN)/jupyter-book" build --all --warningiserror --keep-going \
	--nitpick --path-output .

# glibc would hand each large tensor's memory back to the kernel, and fault it in again.
MALLOC := glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=4000000000
TESTING := GLIBC_TUNABLES=$(MALLOC):glibc.malloc.hugetlb=1 \
	PYTHONPATH="$(CURDIR)/tests/startup$(if $(PYTHONPATH),:$(PYTHONPATH))"
# Workers of one thread each finish sooner than one with several. Each takes a whole
# file at a time, since its tests share fixtures and a chapter's cells a kernel.
JOBS ?= 2
PYTEST := $(TESTING) OMP_NUM_THREADS=1 "$(BIN)/pytest" -n $(JOBS) --dist loadfile \
	--no-loadscope-reorder

NPM ?= npm
SITE := _build/html _build/.doctrees _build/jupyter_execute

.PHONY: book html pdf check test aside lint quick unit chapters pages refresh bench \
	lab setup assets constraints clean

# The old site goes first, so a chapter that fails leaves no stale numbers behind.
book: setup assets  # Execute every chapter afresh, in a copy, and render that copy.
	rm -rf _build/executed $(SITE)
	"$(BIN)/fedlib" book _build/executed
	"$(BIN)/python" scripts/execute.py _build/executed/book
	$(RENDER) _build/executed

html: setup assets  # Render the outputs stored in the notebooks.
	rm -rf $(SITE)
	$(RENDER) .

pdf: html  # Print the site through Chromium.
	"$(BIN)/python" -m fedbook.site.pdf . _build/html _build/book.pdf

check: setup  # Lint and types beside the quick tests.
	$(MAKE) --no-print-directory -j2 quick aside ASIDE=lint

# What can use only one core runs beside the chapters.
test: setup
	$(MAKE) --no-print-directory -j2 chapters aside ASIDE="lint pages"
	$(MAKE) --no-print-directory unit

aside:  # Make ASIDE, and print its output in one piece.
	@said=$$($(MAKE) $(ASIDE) 2>&1); status=$$?; printf '\n%s\n' "$$said"; exit $$status

lint: setup
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

# The other folders train many models or start servers, and wait for `make test`.
QUICK ?= tests/book tests/data tests/federation tests/paper tests/theory \
	tests/test_cli.py tests/test_config.py tests/test_repository.py
quick: setup
	$(PYTEST) -q -m "not slow" --ignore tests/book/site $(QUICK)

unit: setup
	$(PYTEST) --durations=5 --ignore tests/book/site

chapters: setup  # Execute every chapter and compare with its stored outputs.
	TQDM_DISABLE=1 HF_HUB_DISABLE_PROGRESS_BARS=1 HF_HUB_VERBOSITY=error \
		$(PYTEST) --nbval --nbval-current-env book

pages: html  # Open every page in Chromium.
	$(TESTING) "$(BIN)/pytest" tests/book/site

CHAPTERS ?= book
refresh: setup  # Execute CHAPTERS and store the new outputs in them.
	"$(BIN)/python" -m fedbook.site.cells book/*/*.ipynb
	"$(BIN)/python" scripts/execute.py --for-commit $(CHAPTERS)
	"$(BIN)/python" -m fedbook.site.pictures .

bench: setup _build/pfl  # Time fedlib beside plain transformers, Flower and pfl-research.
	"$(BIN)/python" -m benchmarks.speed $(BENCH)

# In a folder of its own, since it would downgrade pinned packages.
_build/pfl: | setup
	"$(BIN)/python" -m pip install --no-warn-conflicts --target $@ pfl==0.6.0

# Sliders move only in a notebook that is trusted, or whose cells you have run.
lab: setup
	"$(BIN)/jupyter" trust book/*/*.ipynb > /dev/null
	"$(BIN)/jupyter" lab --ip=127.0.0.1 --ServerApp.root_dir=. $(LAB) \
		book/theory/01-generalization-gap.ipynb

FONTS := source-serif-4 source-sans-3 source-code-pro
assets:  # With its own MathJax and fonts, the site asks nothing of other hosts.
	@test -d _build/npm/node_modules/mathjax || \
		$(NPM) install --prefix _build/npm --silent --no-audit --no-fund \
			--ignore-scripts --fetch-retries=0 mathjax@3.2.2 \
			$(FONTS:%=@fontsource-variable/%@5.3.0) 2> /dev/null || \
		echo "Without npm, the pages use the system's fonts and MathJax from the web."

setup: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	@test -x "$(BIN)/pip" || \
		{ $(PYTHON) scripts/check_platform.py && $(PYTHON) -m venv $(VENV); }
	"$(BIN)/python" -m pip install -c constraints.txt -e ".[book,simulation,test]"
	touch $@

constraints:  # Pin what is installed now, if every supported Python can install it.
	"$(BIN)/python" -m scripts.pin

clean:
	rm -rf _build
