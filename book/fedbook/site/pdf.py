"""Print a built site as one book: `python -m fedbook.site.pdf SOURCE SITE OUT`."""

import io
import json
import logging
import sys
from html import escape
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml
from playwright.sync_api import Browser
from pypdf import PdfReader, PdfWriter

from fedbook.site import MATHJAX
from fedbook.site.binding import Leaf, anchor, leaves
from fedbook.site.browser import TYPESET, chromium
from fedlib.errors import InputError, RunError

_STYLE = Path(__file__).with_name("print.css")
_MATHJAX_OPTIONS = {
    "options": {"enableAssistiveMml": False, "enableMenu": False},
    "startup": {"elements": [".math"]},
}
# Paper cannot scroll, and Chromium would shrink every page to fit the widest thing.
_FIT = """() => {
    const boxes = document.querySelectorAll('table, div.math mjx-math');
    const room = box => box.closest('div, section').clientWidth;
    const scales = [...boxes].map(box => room(box) / box.offsetWidth);
    boxes.forEach((box, i) => { if (scales[i] < 1) box.style.zoom = scales[i]; });
}"""


def print_book(browser: Browser, source: Path, site: Path, out: Path) -> int:
    """Write the PDF, and return its number of pages."""
    if not (site / MATHJAX).exists():
        raise InputError(f"{site} has no MathJax. Install npm, and build it again.")
    config = yaml.safe_load((source / "_config.yml").read_bytes())
    pages = leaves(site, source / "_toc.yml")
    body = _print(browser, site, _body(pages))
    starts = {
        name.removeprefix("/"): body.get_destination_page_number(place) or 0
        for name, place in body.named_destinations.items()
        if name.endswith("--")
    }
    front = _print(browser, site, _front(config, pages, starts))
    book = PdfWriter(clone_from=body)
    for index, page in enumerate(front.pages):
        book.insert_page(page, index)
    first = len(front.pages)
    book.set_page_label(0, first - 1, "/r")  # type: ignore[arg-type]
    book.set_page_label(first, len(book.pages) - 1, "/D")  # type: ignore[arg-type]
    for part, members in groupby(pages, lambda leaf: leaf.part):
        places = [(leaf.title, first + starts[anchor(leaf.name)]) for leaf in members]
        add = book.add_outline_item
        parent = add(title=part, page_number=places[0][1]) if part else None
        for title, place in places:
            add(title=title, page_number=place, parent=parent)
    book.add_metadata({"/Title": config["title"], "/Author": config["author"]})
    out.parent.mkdir(parents=True, exist_ok=True)
    book.write(out)
    return len(book.pages)


def _body(pages: list[Leaf]) -> str:
    """Each chapter has pages of its own, which bear its title."""
    return "".join(
        f"<style>@page leaf{number} {{ @top-center {{ content: "
        f"{json.dumps(leaf.title, ensure_ascii=False)} }} }}</style>"
        f'<article id="{anchor(leaf.name)}" style="page: leaf{number}">'
        # Chromium records a place only if something links to it.
        f'<a class="part" href="#{anchor(leaf.name)}">{escape(leaf.part)}</a>'
        f"{leaf.html}</article>"
        for number, leaf in enumerate(pages)
    )


def _front(config: dict[str, str], pages: list[Leaf], starts: dict[str, int]) -> str:
    """A row links to its own name, which in the bound book is its chapter's."""
    rows = []
    for part, members in groupby(pages, lambda leaf: leaf.part):
        rows.append(f"<h3>{escape(part)}</h3>")
        for leaf in members:
            name, kind = anchor(leaf.name), "section" if leaf.is_section else "chapter"
            title = escape(leaf.title) if part else "Introduction"
            rows.append(
                f'<a class="{kind}" id="{name}" href="#{name}">'
                f"<span>{title}</span><span>{starts[name] + 1}</span></a>"
            )
    return (
        f"<header><h1>{escape(config['title'])}</h1><p>{escape(config['author'])}</p>"
        f"</header><nav><h1>Contents</h1>{''.join(rows)}</nav>"
    )


def _print(browser: Browser, site: Path, body: str) -> PdfReader:
    home = site.resolve()
    head = (
        f'<link rel="stylesheet" href="{(home / "_static/pygments.css").as_uri()}">'
        f'<link rel="stylesheet" href="{_STYLE.as_uri()}">'
        f"<script>MathJax = {json.dumps(_MATHJAX_OPTIONS)}</script>"
        f'<script defer src="{(home / MATHJAX).as_uri()}"></script>'
    )
    with TemporaryDirectory() as folder, browser.new_page() as page:
        file = Path(folder, "book.html")
        start = '<!doctype html><html lang="en" data-theme="light"><meta charset=utf-8>'
        file.write_text(f"{start}{head}<body>{body}", encoding="utf-8")
        page.goto(file.as_uri(), timeout=0)
        page.evaluate(TYPESET)
        if count := page.locator(".math:not(:has(mjx-math)), mjx-merror").count():
            raise RunError(f"{count} formulas were not typeset.")
        page.evaluate(_FIT)
        printed = page.pdf(prefer_css_page_size=True, print_background=True)
    return PdfReader(io.BytesIO(printed))


if __name__ == "__main__":
    # It warns that the copy has more objects than the original, which is harmless.
    logging.getLogger("pypdf._writer").setLevel(logging.ERROR)
    source, site, out = map(Path, sys.argv[1:])
    try:
        with chromium() as browser:
            print(f"Wrote {print_book(browser, source, site, out)} pages to {out}.")
    except (InputError, RunError) as error:
        sys.exit(f"Error: {error}")
