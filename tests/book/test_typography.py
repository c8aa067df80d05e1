"""What the site makes of a notebook's page: captions, terms and punctuation."""

import pytest
from lxml import html

from fedbook.site.typography import typeset

K = r'<span class="math notranslate nohighlight">\(K\)</span>'
HELD = '<span class="unbroken">{}</span>'.format
TITLE = '<h1><span class="section-number">4. </span>Title</h1>'
CELL = '<div class="cell"><div class="cell_output">{}</div></div>'.format
PICTURE = CELL('<a class="image-reference"><img src="a.png"/></a>')
TABLE = '<table class="dataframe"><caption>{}</caption></table>'.format
CAPTION = "<p><strong>{}.</strong> {}</p>".format


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"all {K} nodes", f"all {K} nodes"),
        (f"{K} or {K}. Then", f"{K} or {HELD(K + '.')} Then"),
        (f"one {K}-th of", f"one {HELD(K + '-th')} of"),
        (f"({K} nodes, {K}),", f"{HELD('(' + K)} nodes, {HELD(K + '),')}"),
    ],
)
def test_marks_stay_with_their_formula(body, expected):
    assert typeset(body, {}) == expected


def test_figures_and_tables_are_numbered_apart_and_origins_fold():
    tables = CELL(TABLE("Recorded: &lt;b&gt;. * Best.") + TABLE("Quoted."))
    body = [TITLE, PICTURE, CAPTION("Figure", "One."), tables]
    body += [CAPTION("Table", "Ours."), CAPTION("Table", "Theirs.")]
    body += [CELL(""), CAPTION("Figure", "Never drawn.")]
    body += [PICTURE, CAPTION("Figure", "Two.")]
    page = html.fromstring(typeset("".join(body), {}))
    assert [caption.text_content() for caption in page.xpath("//figcaption")] == [
        "Figure 4.1. One.",
        "Table 4.1. Ours.",
        "Table 4.2. Theirs.",
        "Figure 4.2. Two.",
    ]
    assert "Never drawn" not in page.text_content()
    assert page.xpath("//details/summary/text()") == ["Recorded", "Quoted"]
    assert page.xpath("//details/text()") == ["Recorded: <b>.", "Quoted."]
    assert page.xpath("//p[@class='key']/text()") == ["* Best."]


def test_a_markdown_table_is_numbered_among_the_computed_ones():
    written = '<div class="pst-scrollable-table-container"><table></table></div>'
    body = [TITLE, CELL(TABLE("Computed.")), CAPTION("Table", "Ours.")]
    body += [written, CAPTION("Table", "In words.")]
    page = html.fromstring(typeset("".join(body), {}))
    [figure] = page.xpath("//figure[.//table[not(@class)]]")
    assert figure.text_content() == "Table 4.2. In words."


def test_only_a_terms_first_use_in_prose_is_linked():
    terms = {"Risk": ("#risk", "A loss."), "Excess risk": ("#excess", "More.")}
    body = "<h2>Risk</h2><p><code>risk</code> A brisk excess\nrisk, risks, risk.</p>"
    links = html.fromstring(typeset(body, terms)).xpath("//a")
    assert [(a.text, a.get("href")) for a in links] == [
        ("excess\nrisk", "#excess"),
        ("risks", "#risk"),
    ]
