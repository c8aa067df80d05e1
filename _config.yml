title: Federated Learning, Proved and Run
author: The fedlib authors
copyright: "2026"
logo: book/_static/mark.svg

only_build_toc_files: true
# Without ".*" the build would find other packages' notebooks in .venv.
exclude_patterns: [".*", "**/.ipynb_checkpoints", _build, dist, runs]

execute:
  # `make book` executes a fresh copy first, so no cache can go stale.
  execute_notebooks: "off"

bibtex_bibfiles: [book/references.bib]

parse:
  myst_enable_extensions: [amsmath, colon_fence, deflist, dollarmath]

html:
  home_page_in_navbar: false
  favicon: book/_static/mark.svg

# For the launch buttons, and for the cell with which a notebook installs fedlib.
# If the url is empty, the site uses the git remote "origin", and has no Colab
# button. After setting it, run `python -m fedbook.site.cells book/*/*.ipynb`.
repository:
  url: ""
  branch: HEAD

sphinx:
  recursive_update: true
  config:
    # Jupyter Book's own list has sphinx_thebe, whose script fails on every page.
    extensions:
      - sphinx_togglebutton
      - sphinx_copybutton
      - myst_nb
      - jupyter_book
      - sphinx_comments
      - sphinx_external_toc
      - sphinx_design
      - sphinx_book_theme
      - sphinxcontrib.bibtex
      - sphinx_proof
      - sphinx_exercise
      - sphinx.ext.autodoc
      - fedbook.site
    autodoc_default_options:
      members: true
      exclude-members: model_config, model_post_init
    autodoc_member_order: bysource
    autodoc_inherit_docstrings: false
    # NumPy's aliases would expand to several lines each.
    autodoc_typehints: none
    # Docstrings mark code with single backticks.
    default_role: literal
    bibtex_reference_style: author_year
    html_static_path: [book/_static]
    html_extra_path: [book/_static/moved]  # Redirects from old addresses.
    html_css_files: [book.css]
    html_js_files: [enlarge.js]
    html_theme_options:
      navbar_persistent: []
      logo:
        text: Federated Learning, Proved and Run
      pygments_light_style: a11y-light
      pygments_dark_style: github-dark
    myst_heading_anchors: 3
    # Curl quotes, but leave the two hyphens of an option alone.
    smartquotes_action: qe
    nb_code_prompt_show: Code
    nb_code_prompt_hide: Code
    nb_merge_streams: true
    # Sentences and source listings that cells print are MyST too.
    nb_render_markdown_format: myst
