"""What makes a page of a notebook a page of a book: captions, and links to terms."""

import re
from collections import Counter
from collections.abc import Mapping

from bs4 import BeautifulSoup, Tag

_FORMULA = r'<span class="math[^"]*">[^<]*</span>'
_PUNCTUATED = re.compile(rf"\({_FORMULA}[.,;:?)]*|{_FORMULA}(?:[.,;:?)]+|[-\u2019]\w+)")
_SHOWN = {
    "Figure.": ".cell_output > .image-reference, .slider",
    "Table.": "table",
}
_HOLDERS = ["cell", "pst-scrollable-table-container"]  # The second is a Markdown table.
_ORIGIN = re.compile("computed|recorded|quoted", re.IGNORECASE)
# Where a link would be out of place, or out of sight.
_NO_LINKS = "a, code, .math, .cell, .dropdown, .admonition-title, figure"


def typeset(body: str, terms: Mapping[str, tuple[str, str]]) -> str:
    """A page's HTML, finished. `terms` gives each word's address and definition."""
    page = BeautifulSoup(body, "html.parser")
    _attach_captions(page)
    for term in sorted(terms, key=len, reverse=True):  # "Excess risk" before "risk".
        _link_first_use(page, term, *terms[term])
    # A browser would part a formula from its punctuation at the end of a line.
    return _PUNCTUATED.sub(r'<span class="unbroken">\g<0></span>', str(page))


def _attach_captions(page: BeautifulSoup) -> None:
    """A paragraph that begins **Figure.** or **Table.** captions what is above it."""
    chapter = page.select_one("h1 .section-number")
    prefix = chapter.get_text().strip() if chapter else ""
    counts: Counter[str] = Counter()
    for label in page.select("p > strong:first-child"):
        kind, caption = label.get_text(), label.parent
        if kind not in _SHOWN or caption is None:
            continue
        above = caption.find_previous_sibling(class_=_HOLDERS)
        found = above.select(_SHOWN[kind]) if above else []
        shown = next((tag for tag in found if not tag.find_parent("figure")), None)
        if shown is None:  # A reader's parameters have left it out.
            caption.decompose()
            continue
        counts[kind] += 1
        name = f"{kind[:-1]} {prefix}{counts[kind]}"
        label.string, caption.name = f"{name}.", "figcaption"
        figure = page.new_tag("figure", id=re.sub(r"\W", "-", name.lower()))
        shown.wrap(figure)
        if kind == "Figure.":
            figure.append(caption)
        else:
            figure.insert(0, caption)
            shown.wrap(page.new_tag("div", attrs={"class": "scrolls"}))
            figure.extend(_footnotes(page, shown) if shown.caption else [])


def _footnotes(page: BeautifulSoup, table: Tag) -> list[Tag]:
    """The table's own caption: what its * and ± mean, and then its origin, folded."""
    words = table.select("caption")[0].extract().get_text()
    origin, *marks = re.split(r"(?<=\.) (?=[*±] )", words)
    kinds = dict.fromkeys(kind.lower() for kind in _ORIGIN.findall(origin))
    summary = ", ".join(kinds).capitalize() or "Origin"
    folded = page.new_tag("details", attrs={"class": "origin"})
    folded.extend([page.new_tag("summary", string=summary), origin])
    key = page.new_tag("p", attrs={"class": "key"}, string=" ".join(marks))
    return [key, folded] if marks else [folded]


def _link_first_use(page: BeautifulSoup, term: str, address: str, meaning: str) -> None:
    words = r"\s+".join(map(re.escape, term.split()))
    pattern = re.compile(rf"(?<![\w-]){words}s?(?![\w-])", re.IGNORECASE)
    for text in page.find_all(string=pattern):
        inside, found = text.parent, pattern.search(text)
        if found and inside and inside.css.closest("p"):
            if inside.css.closest(_NO_LINKS):
                continue
            attributes = {"class": "term", "href": address, "title": meaning}
            link = page.new_tag("a", attrs=attributes, string=found[0])
            text.replace_with(text[: found.start()], link, text[found.end() :])
            return
