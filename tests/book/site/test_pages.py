"""Every page of the site, as a reader's browser shows it."""

import re
import shutil
import subprocess
from collections import Counter
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
import yaml
from lxml import html
from playwright.sync_api import expect

from fedbook.site.browser import TYPESET

ROOT = Path(__file__).parents[3]
CHECKS = Path(__file__).with_name("faults.js").read_text()
TOC = (ROOT / "_toc.yml").read_text()
PAGES = [yaml.safe_load(TOC)["root"], *re.findall(r"file: (\S+)", TOC)]
DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 740}
UNFOLD = """() => {
    document.querySelectorAll("article details").forEach(box => box.open = true);
    document.querySelectorAll(".toggle-hidden")
        .forEach(box => box.classList.remove("toggle-hidden"));
    document.head.insertAdjacentHTML(
        "beforeend", "<style>* {transition: none !important}</style>");
}"""


@cache
def anchors(file):
    return set(html.parse(file).xpath("//@id"))


def broken_links(page, folder):
    links = page.eval_on_selector_all("a[href]", "links => links.map(a => a.href)")
    for link in map(urlsplit, set(links)):
        if link.netloc != urlsplit(page.url).netloc:
            continue
        file = folder / unquote(link.path).lstrip("/")
        lost = file.is_file() and link.fragment not in ("", "top")
        if not file.is_file() or (lost and unquote(link.fragment) not in anchors(file)):
            yield "link", f"{link.path}#{link.fragment}"


@contextmanager
def errors_of(page):
    found = []

    def failed(request):
        if "ABORTED" not in request.failure:  # As the last page's requests are.
            found.append(("request", request.url))

    listeners = {
        "pageerror": lambda error: found.append(("script", error.message)),
        "requestfailed": failed,
        "response": lambda r: r.status >= 400 and found.append(("request", r.url)),
    }
    with ExitStack() as stack:
        for event, listener in listeners.items():
            page.on(event, listener)
            stack.callback(page.remove_listener, event, listener)
        yield found


def faults(page, folder, url):
    page.set_viewport_size(DESKTOP)
    with errors_of(page) as found:
        page.goto(url)
        page.evaluate(TYPESET)
    page.evaluate(UNFOLD)
    found += broken_links(page, folder)
    for check in ("content", "layout", "contrast"):
        found += page.evaluate(CHECKS, check)
    page.set_viewport_size(PHONE)
    page.evaluate("document.documentElement.dataset.theme = 'dark'")
    for check in ("layout", "contrast"):
        found += page.evaluate(CHECKS, check)
    # So that it is not laid out and painted again for the next page's width.
    page.evaluate("document.documentElement.style.display = 'none'")
    return found


@pytest.mark.parametrize("name", [*PAGES, "genindex", "search"])
def test_a_page_has_no_fault(page, site, address, name):
    assert faults(page, site, f"{address}/{name}.html") == []


DARK = "<style>[data-theme=dark] #faint {color: #333 !important}</style>"
SPOILT = [
    ("link", '<a href="gone.html">A page</a>', "gone.html"),
    ("link", '<a href="notation.html#gone">A section</a>', "notation.html#gone"),
    ("link", '<span class="xref std">thm-gone</span>', "thm-gone"),
    ("formula", "<p>Raw $x^2$ text</p>", "Raw"),
    ("formula", r'<span class="math">\(x^1^2\)</span>', "Double exponent"),
    ("formula", r'<span class="math">\(\nomacro\)</span>', "nomacro"),
    ("formula", '<span class="math">Never set</span>', "Never set"),
    ("directive", "<p>:::{prf:theorem} Lost</p>", "Lost"),
    ("directive", "<p>See {prf:ref}<code>thm</code></p>", "See"),
    ("image", '<img src="gone.png" alt="A plot">', "gone.png"),
    ("alt", '<img id="bare" src="../_static/file.png">', "bare"),
    ("alt", '<img id="named" src="../_static/file.png" alt="file.png">', "named"),
    ("sideways", '<p style="width: 3000px">Too wide</p>', "at 1280: Too wide"),
    ("sideways", '<p style="width: 500px">For a phone</p>', "at 360: For a phone"),
    ("contrast", f'{DARK}<p id="faint">Dark on dark</p>', "Dark on dark"),
    ("script", "<script>noSuchFunction()</script>", "noSuchFunction"),
    ("request", '<script src="gone.js"></script>', "gone.js"),
]


def test_each_check_can_fail(page, site, serve, tmp_path):
    shutil.copytree(site / "book", tmp_path / "book")
    for name in ("_static", "_images"):
        (tmp_path / name).symlink_to(site / name)
    file, start = tmp_path / "book/intro.html", '<article class="bd-article">'
    home = serve(tmp_path)
    # Our own server, under a name that the browser must refuse to look up.
    elsewhere = f"{home.replace('127.0.0.1', 'localhost')}/_static/file.png"
    spoilt = [*SPOILT, ("request", f'<img src="{elsewhere}" alt="Far">', elsewhere)]
    damage = "".join(markup for _, markup, _ in spoilt)
    file.write_text(file.read_text("utf-8").replace(start, start + damage), "utf-8")
    found = faults(page, tmp_path, f"{home}/book/intro.html")
    missed = [
        markup
        for kind, markup, sign in spoilt
        if not any(k == kind and sign in detail for k, detail in found)
    ]
    assert missed == []


@pytest.mark.parametrize(
    ("words", "wanted"),
    [
        ("Bregman divergence", "04-bregman-losses.html"),
        ("quorum", "glossary.html"),
        ("exact_gap", "docstrings.html#fedlib.theory.exact_gap"),
    ],
)
def test_search_finds(page, address, words, wanted):
    page.goto(f"{address}/search.html?q={words}")
    expect(page.locator(f"#search-results a[href*='{wanted}']").first).to_be_visible()


def test_the_api_reference_has_every_stable_name(site):
    documented = anchors(site / "book/reference/docstrings.html")
    for file in (ROOT / "fedlib").rglob("__init__.py"):
        module = ".".join(file.parent.relative_to(ROOT).parts)
        if re.search(r'__all__ = \[\s*"', file.read_text()):
            names = {f"{module}.{name}" for name in import_module(module).__all__}
            assert names <= documented


def test_a_slider_moves_by_keyboard_and_leaves_the_other_alone(page, address):
    page.goto(f"{address}/book/theory/07-privacy-and-communication.html")
    shown = page.locator(".slider label b")
    other = shown.all_inner_texts()[0]
    control = page.get_by_role("slider", name="Bits B")
    control.press("Home")
    control.press("ArrowRight")
    assert shown.all_inner_texts() == [other, "Bits B = 2"]
    expect(control).to_have_attribute("aria-valuetext", "Bits B = 2")
    expect(page.locator(".slider .untrusted:visible")).to_have_count(0)


@pytest.mark.parametrize("name", PAGES)
def test_a_page_numbers_everything_in_one_way(site, name):
    """After its chapter, if it has a number, and from 1 in any case."""
    page = html.parse(site / f"{name}.html")
    chapter = page.xpath("string(//h1/*[@class='section-number'])").strip()
    labels = "//figcaption/strong/text() | //*[@class='caption-number']/text()"
    counts = Counter()
    for kind, number in (x.split() for x in page.xpath(labels) if re.search(r"\d", x)):
        counts[kind] += 1
        assert number.rstrip(".") == f"{chapter}{counts[kind]}"


@pytest.mark.parametrize("holder", [".image-reference", ".slider"])
def test_a_tap_enlarges_a_figure_on_a_phone(page, address, holder):
    page.set_viewport_size(PHONE)
    page.goto(f"{address}/book/theory/07-privacy-and-communication.html")
    image = page.locator(f"figure {holder} img:visible").first
    image.click()
    assert image.bounding_box()["width"] > 1.5 * PHONE["width"]
    assert page.evaluate(CHECKS, "layout") == []
    image.click()
    assert image.bounding_box()["width"] < PHONE["width"]


@pytest.mark.parametrize(("language", "word"), [("ar", "لغة"), ("zh-cn", "语言")])
def test_a_table_has_glyphs_for(page, address, language, word):
    listing = ["fc-list", f":lang={language}"]
    if shutil.which("fc-list") and not subprocess.check_output(listing):
        pytest.skip(f"This machine has no font for {language}.")
    page.goto(f"{address}/book/practice/12-classification.html")
    cell = page.locator(".dataframe td").first

    def drawn(text):
        cell.evaluate("(cell, text) => cell.textContent = text", text)
        return cell.screenshot()

    # No font has a glyph for a noncharacter, so it shows how a missing one looks.
    assert len({drawn(text) for text in (word[0], word[1], "\ufdd0")}) == 3
