"""The website and the PDF. _config.yml loads this package as a Sphinx extension."""

import re
import shutil
from pathlib import Path
from typing import Any

from sphinx.application import Sphinx
from sphinx.config import Config
from sphinx.environment import BuildEnvironment

from fedbook.site.launch import launch_options
from fedbook.site.options import with_options
from fedbook.site.typography import typeset

# Where a built site holds its own MathJax, if it has one.
MATHJAX = "_static/mathjax/tex-chtml-full.js"
_CITATION = re.compile(r"\[\d{4}\]\([\w./]*bibliography\.md#(\w+)\)")
# Glossary entries that are everyday words too, so that a link could mislead.
_EVERYDAY = {"Certificate", "Group", "Lag", "Paper", "Profile", "Spread"}


def setup(app: Sphinx) -> dict[str, Any]:
    app.connect("config-inited", _add_launch_links)
    app.connect("config-inited", _carry_assets)
    app.connect("source-read", _expand)
    app.connect("env-updated", _let_links_reach_theorems)
    app.connect("env-check-consistency", _number_within_pages)
    app.connect("html-page-context", _typeset)
    app.connect("build-finished", _address_downloads)
    # Each field of a named tuple would be listed as "Alias for field number 0".
    app.connect("autodoc-skip-member", lambda *a: "Alias for" in repr(a[3]) or None)
    return {"parallel_read_safe": True}


def _add_launch_links(app: Sphinx, config: Config) -> None:
    options = config.html_theme_options
    options |= launch_options(options.get("repository_url"), Path(app.srcdir))


def _carry_assets(app: Sphinx, config: Config) -> None:
    """Use the MathJax and fonts that `make` fetched, and so need no other host."""
    packages = Path(app.outdir).parent / "npm/node_modules"
    if (fetched := packages / "mathjax").is_dir():
        folder = Path(app.outdir, MATHJAX).parent
        shutil.copytree(fetched / "es5", folder, dirs_exist_ok=True)
        shutil.copy(fetched / "LICENSE", folder)
        config.mathjax_path = MATHJAX.removeprefix("_static/")
    for font in packages.glob("@fontsource-variable/*"):
        folder = Path(app.outdir, "_static/fonts", font.name)
        unused = shutil.ignore_patterns("*opsz*", "*standard*", "*.json", "*.md")
        shutil.copytree(font, folder, ignore=unused, dirs_exist_ok=True)
        for sheet in ("wght.css", "wght-italic.css"):
            app.add_css_file(f"fonts/{font.name}/{sheet}")


def _expand(app: Sphinx, page: str, source: list[str]) -> None:
    """Fill in options and citations. The latter are links, for JupyterLab's sake."""
    source[0] = _CITATION.sub(r"{cite:year}`\1`", with_options(source[0]))


def _address_downloads(app: Sphinx, error: Exception | None) -> None:
    """A downloaded notebook installs fedlib from the repository, if there is one."""
    if url := app.config.html_theme_options.get("repository_url"):
        blank, filled = rb"FEDLIB = \"\"", rf"FEDLIB = \"git+{url}\"".encode()
        for notebook in Path(app.outdir, "_sources").rglob("*.ipynb"):
            notebook.write_bytes(notebook.read_bytes().replace(blank, filled))


def _let_links_reach_theorems(app: Sphinx, env: BuildEnvironment) -> None:
    """MyST takes only headings in `[words](page.ipynb#label)`, so add the theorems.

    Chapters cite one another so because JupyterLab can follow such a link.
    """
    for label, statement in getattr(env, "proof_list", {}).items():
        anchors = env.metadata[statement["docname"]].setdefault("myst_slugs", {})
        anchors.setdefault(label, (0, label, label))  # Line, id and default words.


def _number_within_pages(app: Sphinx, env: BuildEnvironment) -> None:
    """An unnumbered page counts theorems and exercises from 1, as it does figures."""
    for page, kinds in env.toc_fignumbers.items():
        if not env.toc_secnumbers.get(page, {}).get(""):
            for kind, labels in kinds.items():
                kinds[kind] = {label: (n,) for n, label in enumerate(labels, start=1)}


def _typeset(app: Sphinx, page: str, template: str, context: Any, tree: Any) -> None:
    if "body" in context:
        is_chapter = context.get("page_source_suffix") == ".ipynb"
        terms = _glossary(app, page) if is_chapter else {}
        context["body"] = typeset(context["body"], terms)


def _glossary(app: Sphinx, page: str) -> dict[str, tuple[str, str]]:
    """Each term's address from `page`, and the first sentence of its definition."""
    terms = {}
    for (kind, term), (home, label) in app.env.domaindata["std"]["objects"].items():
        if kind == "term" and term not in _EVERYDAY:
            entry = app.env.get_doctree(home).ids[label].parent
            meaning = " ".join(entry.children[-1].astext().split())
            address = f"{app.builder.get_relative_uri(page, home)}#{label}"
            terms[term] = address, re.split(r"(?<=\.) ", meaning)[0]
    return terms
