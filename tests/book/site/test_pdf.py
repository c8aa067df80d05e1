"""Two real pages, printed as `make pdf` prints them all."""

import shutil
from pathlib import Path

import yaml
from pypdf import PdfReader

from fedbook.site.pdf import print_book

ROOT = Path(__file__).parents[3]


def test_the_pdf_has_contents_links_and_solutions(browser, site, tmp_path):
    shutil.copy(ROOT / "_config.yml", tmp_path)
    part = {"caption": "I", "chapters": [{"file": "book/theory/01-generalization-gap"}]}
    toc = {"root": "book/intro", "parts": [part]}
    (tmp_path / "_toc.yml").write_text(yaml.safe_dump(toc))
    print_book(browser, tmp_path, site, tmp_path / "book.pdf")
    book = PdfReader(tmp_path / "book.pdf")
    texts = [" ".join(page.extract_text().split()) for page in book.pages]
    [start] = [i for i, text in enumerate(texts) if "A model usually does" in text]

    assert f"The generalization gap {book.page_labels[start]}" in texts[1]
    assert book.get_destination_page_number(book.outline[-1][0]) == start
    link = book.pages[1]["/Annots"][-1].get_object()["/Dest"]
    assert book.get_destination_page_number(book.named_destinations[link]) == start

    whole = " ".join(texts)
    assert "Only one step of the proof changes" in whole  # A folded solution.
    assert "def vote_is_wrong" in whole  # Its folded code.
    assert "set_xticks" not in whole and "\\mathbb" not in whole
    assert whole.count("Sample size n =") == 2  # A slider's first and last frames.
