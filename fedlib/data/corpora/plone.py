"""The default corpus: the Plone community's translations of their interface.

It is read as data from the installed package plone.app.locales (GPL-2). A
message's class is the component of Plone that shows it.
"""

import html
import re
from collections import defaultdict
from collections.abc import Hashable
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

import polib

from fedlib.data.corpora import Aligned, Request, from_aligned
from fedlib.data.examples import Corpus, Example, Row, corpus_of
from fedlib.data.splits import merge_groups, sentences_of, split_in_order
from fedlib.seeds import derive_seed

_FOLDERS = {"zh": "zh_CN"}
LANGUAGES = tuple("en es fr de ru pt ja zh cs fi pl ro ar lt".split())  # noqa: SIM905
# Each class, and the source folders whose messages belong to it.
CLASSES = {
    "accounts": r"plone/app/users/|CMFPlone/(browser/login|skins/plone_login)/",
    "caching": r"plone/app/caching/",
    "comments": r"plone/app/discussion/",
    "content types": r"plone/app/dexterity/",
    "events": r"plone/app/event/",
    "languages": r"plone/app/multilingual/",
    "portlets": r"plone/(app/portlets|portlet)/",
    "queries": r"plone/app/querystring/",
    "rules": r"plone/app/contentrules/",
    "themes": r"plone/app/theming/",
}
_MIN_ENGLISH_WORDS = 3
_TEMPLATE = re.compile(r"\$&#123;|\{\w*\}|\$\{|%[sd(]|</?\w+[^>]*>")


def load(request: Request) -> Corpus:
    """Load Plone's messages: the labelled ones for classification, or else all."""
    if request.task == "classification":
        return _labelled()
    return from_aligned(_aligned(), request.choose_aligned(LANGUAGES))


@cache
def _labelled() -> Corpus:
    splits = defaultdict(list)
    for row in _split([row for row in read_messages() if row.label]):
        splits[row.split].append(Example(row.text, row.language, row.label, row.group))
    return corpus_of(splits)


@cache
def _aligned() -> tuple[Aligned, ...]:
    rows = [row._replace(label="") for row in read_messages()]
    sentences: dict[str, Aligned] = {}
    versions: dict[str, dict[str, str]] = defaultdict(dict)
    for message, row in zip(rows, _split(rows), strict=True):
        texts = versions[message.group]
        texts[row.language] = row.text
        sentences[message.group] = Aligned(texts, row.split, row.group)
    return tuple(sentences.values())


def _split(rows: list[Row]) -> list[Row]:
    """Hold out a share of each class's groups, in the order of their English's hash."""
    groups = merge_groups(rows, sentences_of(rows)).tolist()
    first = dict(zip(groups[::-1], rows[::-1], strict=True))
    by_label, split = defaultdict(list), dict[Hashable, str]()
    for group in sorted(first, key=lambda group: derive_seed(0, first[group].text)):
        by_label[first[group].label].append(group)
    for members in by_label.values():
        split |= split_in_order(members[::-1])
    pairs = zip(rows, groups, strict=True)
    return [row._replace(split=split[group], group=str(group)) for row, group in pairs]


@cache  # Parsing takes seconds.
def read_messages() -> tuple[Row, ...]:
    """Every usable message in every language; `label` is empty outside CLASSES."""
    package = distribution("plone.app.locales")
    root = Path(str(package.locate_file("plone/app/locales/locales")))
    originals = {}
    for entry in polib.pofile(str(root / "plone.pot")):
        text = _english(entry)
        if len(text.split()) >= _MIN_ENGLISH_WORDS and not _TEMPLATE.search(text):
            originals[entry.msgid] = Row(text, "en", _label(entry), group=entry.msgid)
    rows = list(originals.values())
    for language in LANGUAGES[1:]:
        path = root / _FOLDERS.get(language, language) / "LC_MESSAGES" / "plone.po"
        for entry in polib.pofile(str(path)).translated_entries():
            original, text = originals.get(entry.msgid), _clean(entry.msgstr)
            if original is None or _TEMPLATE.search(text):
                continue
            if text not in ("", original.text, entry.msgid):  # Not translated.
                rows.append(original._replace(text=text, language=language))
    return tuple(rows)


def _clean(text: str) -> str:
    return " ".join(html.unescape(text).replace('\\"', '"').split())


def _english(entry: polib.POEntry) -> str:
    default = re.search(r'Default: "(.*)"', entry.comment, re.DOTALL)
    return _clean(default[1] if default else entry.msgid)


def _label(entry: polib.POEntry) -> str:
    """The message's class, unless it also appears outside that class."""
    labels = {
        next((name for name, src in CLASSES.items() if re.search(src, path)), "")
        for path, _ in entry.occurrences
    }
    return labels.pop() if len(labels) == 1 else ""
