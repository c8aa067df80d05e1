"""Bind the pages of a built site into one document whose links stay inside it."""

import posixpath
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import yaml
from bs4 import BeautifulSoup, Tag

# Controls, and the code that the site folds away above its output.
_NOT_PRINTED = (
    "script, style, .headerlink, .toctree-wrapper, summary, .tag_hide-input .hide, "
    ".slider label, .slider .untrusted, .frame:not(:first-child, :last-child)"
)


class Leaf(NamedTuple):
    """One page of the site."""

    name: str
    part: str
    is_section: bool
    title: str
    html: str


def anchor(page: str, fragment: str = "") -> str:
    """A name that is unique in the whole book."""
    return f"{page.replace('/', '-')}--{fragment}"


def leaves(site: Path, toc: Path) -> list[Leaf]:
    contents = yaml.safe_load(toc.read_bytes())
    order = [(contents["root"], "", False)]
    for part in contents["parts"]:
        for chapter in part["chapters"]:
            for page in [chapter, *chapter.get("sections", [])]:
                order.append((page["file"], part["caption"], page is not chapter))
    pages = {name for name, _, _ in order}
    return [Leaf(*entry, *_read(site, entry[0], pages)) for entry in order]


def _read(site: Path, name: str, pages: set[str]) -> tuple[str, str]:
    soup = BeautifulSoup((site / f"{name}.html").read_bytes(), "lxml")
    [article] = soup.select("article.bd-article")
    for element in article.select(_NOT_PRINTED):
        element.extract()
    for element in article.select("details"):
        element.name = "div"
    for element in article.select("[id]"):
        element["id"] = anchor(name, str(element["id"]))
    for image in article.select("img:not([src^='data:'])"):
        image["src"] = (site / _resolve(name, str(image["src"]))).resolve().as_uri()
    for link in article.select("a[href]"):
        _point_inside(link, name, pages)
    return article.select("h1")[0].get_text(), article.decode_contents()


def _point_inside(link: Tag, name: str, pages: set[str]) -> None:
    address = urlsplit(str(link["href"]))
    if address.scheme:
        return
    page = _resolve(name, address.path).removesuffix(".html") if address.path else name
    if page in pages:
        link["href"] = f"#{anchor(page, unquote(address.fragment))}"
    else:  # A download, or the search page.
        link.unwrap()


def _resolve(name: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(name), path))
