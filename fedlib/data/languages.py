"""Parse language tags, name a file's languages, and match an option against them.

A name has underscores inside it, as in pt_BR, since a hyphen makes a direction.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cache, lru_cache
from math import inf
from typing import NamedTuple

from babel import Locale, localedata
from babel.core import get_global
from langcodes import Language, tag_is_valid

# A language, then perhaps a script and a region: en, en_US, zh-Hans-CN, es-419.
_TAG = re.compile(r"[a-z]{2,3}([-_][a-z]{4})?([-_]([a-z]{2}|\d{3}))?")


class Tag(NamedTuple):
    """A parsed tag. `name` is its shortest code, with the script if that is unusual."""

    name: str
    code: str  # Finer than `name`, in which Twi and Akan are both ak.
    script: str
    region: str
    usual_region: str


@lru_cache(maxsize=4096)
def as_tag(spelling: str) -> str | None:
    """Normalise a code or name: "Portuguese (Brazil)" is pt_br. None if unknown."""
    spelling = unicodedata.normalize("NFKC", spelling).strip().casefold()
    if _TAG.fullmatch(spelling):
        return spelling.replace("-", "_")
    name, _, variety = (part.strip(" )") for part in spelling.partition("("))
    if not (code := _english("languages").get(name) or _native_names().get(name)):
        return None
    subtag = _english("scripts").get(variety) or _english("territories").get(variety)
    tag = f"{code}_{subtag or variety}"
    return tag if _TAG.fullmatch(tag) and tag_is_valid(tag) else code


def valid_tag(word: str, rare: bool = True) -> str | None:
    """`as_tag` for a word that need not be a language, such as a file's name.

    Most three-letter words are ISO 639 codes. Without `rare`, those count only if
    CLDR names the language, and a region only if the language is spoken there.
    """
    is_tag = _TAG.fullmatch(word.lower()) or word.lower() in _english("languages")
    if not is_tag or not (tag := as_tag(word)):
        return None
    # CLDR has codes that are newer than langcodes' list, such as tok.
    if not (tag_is_valid(tag) or (rare and tag in Locale("en").languages)):
        return None
    code, region = parse(tag).name.partition("_")[0], parse(tag).region
    spoken = get_global("territory_languages").get(region, [code])
    is_used = code in {name.partition("_")[0] for name in spoken}
    is_named = code in Locale("en").languages or "_" in tag
    return tag if rare or (is_used and is_named) else None


@lru_cache(maxsize=4096)
def parse(tag: str) -> Tag:
    """The parts of a tag that `as_tag` has accepted."""
    given, name = Language.get(tag), tag.partition("_")[0]
    alias = get_global("language_aliases").get(name, "").partition("_")[0]
    name = alias if len(name) == 3 and len(alias) == 2 else name
    region, usual_script = given.territory or "", _likely(name)[0]
    script = given.script or _likely(f"{name}_{region}")[0] or usual_script
    if {script, usual_script} == {"Hang", "Kore"}:  # Both mean ordinary Korean.
        script = usual_script
    if usual_script not in (script, ""):
        name = f"{name}_{script}"
    # Beside pt-BR, a bare pt is seldom Brazilian, though most speakers are.
    usual_region = "" if name == "pt" else _likely(name)[1]
    return Tag(name, given.language or name, script, region, usual_region)


def name_languages(tags: Collection[str], asked: Iterable[str] = ()) -> dict[str, str]:
    """A name for each of a file's tags, as short as keeps them apart.

    A region is kept if the file, or the languages `asked` for, have another.
    """
    here, wanted = _by_name(tags), _by_name(asked)
    names = {}
    for text, tag in zip(tags, map(parse, tags), strict=True):
        kin, asks, parts = here[tag.name], wanted[tag.name], tag.name.split("_")
        if len({other.code for other in kin}) > 1:
            parts[0], kin = tag.code, {other for other in kin if other.code == tag.code}
        if len({other.script for other in kin}) > 1:  # CLDR knows no usual one.
            parts.append(tag.script)
        region = tag.region or tag.usual_region
        is_stated = any(other.region == region for other in kin)
        other_asked = any(t.region not in ("", region) for t in asks)
        if is_stated and (other_asked or _regions(kin) > 1 or _regions(asks) > 1):
            parts.append(region)
        names[text] = "_".join(filter(None, parts))
    return names


def halves(direction: str) -> list[list[str]]:
    """Each way to cut a direction in two, at its hyphens before its underscores."""
    cuts = [at for mark in "-_" for at, found in enumerate(direction) if found == mark]
    return [[direction[:at], direction[at + 1 :]] for at in cuts]


def readings(option: str, direction: bool) -> list[list[str]]:
    """The ways to read an option as one tag, or as a source's and a target's."""
    ways = halves(option) if direction else [[option]]
    tags = ([as_tag(side) or "" for side in way] for way in ways)
    return [way for way in tags if all(way)]


def find(option: str, known: Collection[str], direction: bool = False) -> list[str]:
    """The closest of the `known` languages or directions: pt finds pt_BR and pt_PT."""
    if option in known:
        return [option]
    for sides in readings(option, direction):
        gaps = {name: sum(map(_distance, sides, name.split("-"))) for name in known}
        closest = min(gaps.values(), default=inf)
        # But en-fr is a direction, not the English of France.
        first, *rest = option.lower().split("-")
        if closest and not direction and set(rest) & set(known) - {first}:
            return []
        if closest < inf:
            return [name for name in known if gaps[name] == closest]
    return []


def _distance(asked: str, known: str) -> float:
    """How far apart two tags are: 0 if the same, and infinite if they conflict."""
    a, b = parse(asked), parse(known.lower())
    if a.code != b.code and a.name.partition("_")[0] != b.name.partition("_")[0]:
        return inf
    # A bare zh finds zh_Hant, but zh-Hans does not.
    other_script = "_" in asked and len({a.script, b.script} - {""}) > 1
    if other_script or len({a.region, b.region} - {""}) > 1:
        return inf
    return 4 * (a.code != b.code) + 2 * (a.script != b.script) + (a.region != b.region)


def _likely(tag: str) -> list[str]:
    """The script and region that CLDR expects of a tag, or blanks."""
    return get_global("likely_subtags").get(tag, "__").split("_")[1:]


def _by_name(tags: Iterable[str]) -> dict[str, set[Tag]]:
    groups = defaultdict(set)
    for tag in map(parse, tags):
        groups[tag.name].add(tag)
    return groups


def _regions(tags: Iterable[Tag]) -> int:
    return len({tag.region or tag.usual_region for tag in tags})


@cache
def _english(kind: str) -> dict[str, str]:
    """The codes of languages, scripts or territories, by their English names."""
    names = getattr(Locale("en"), kind)
    return {name.casefold(): code.lower() for code, name in names.items()}


@cache
def _native_names() -> dict[str, str]:
    codes = sorted(code for code in localedata.locale_identifiers() if len(code) == 2)
    return {(Locale(code).language_name or code).casefold(): code for code in codes}
