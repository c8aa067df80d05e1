"""How each kind of model is told what to translate from and into."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from babel import Locale
from babel.core import get_global

from fedlib.errors import InputError
from fedlib.tasks.base import Row

# M2M-100's __fr__, mBART's fr_XX and NLLB's fra_Latn stand on both sides.
_LANGUAGE_TOKEN = re.compile(r"__([a-z]{2,3})__|([a-z]{2,3}_[A-Z][A-Za-z]{1,3})")
# Marian's >>fr<< and MADLAD's <2fr> open the source, and name the target.
_TARGET_TOKEN = re.compile(r">>(\w+)<<|<2([a-z]\w+)>")
# A stray foreign name must not stop a run, even in a client's few sentences.
_MOST_LOST, _SPARE_LETTERS, _SAMPLE = 0.05, 10, 1000


class Tag(NamedTuple):
    """The subtags of a language tag, with "" for those that it leaves out."""

    language: str
    script: str
    region: str

    @classmethod
    def parse(cls, code: str) -> "Tag":
        """Read any spelling, to the shortest code: fra_Latn and fr_XX are fr."""
        first, *rest = code.lower().split("_")
        if rest and re.fullmatch("[a-z]{3}", rest[0]):  # zh_yue is yue.
            first = rest[0]
        language, *implied = get_global("language_aliases").get(first, first).split("_")
        subtags = [*rest, *implied]
        script = next((s.title() for s in subtags if len(s) == 4 and s.isalpha()), "")
        region = next((s.upper() for s in subtags if len(s) == 2 or s.isdigit()), "")
        # Models name written Norwegian and Korean either way.
        language = "no" if language == "nb" else language
        return cls(language, script.replace("Hang", "Kore"), region)

    @property
    def likely_script(self) -> str:
        """The script as named, or else the usual one for the language and region."""
        likely = get_global("likely_subtags")
        full = likely.get(f"{self.language}_{self.region}") or likely.get(self.language)
        return self.script or (Tag.parse(full).script if full else "")


@dataclass(frozen=True)
class Direction:
    """What one model needs for one direction, such as "en-fr"."""

    source: str
    target: str
    # The decoder's first input, then any token that it is made to write first.
    opening: tuple[int, ...]
    prefix: str = ""
    # The tokenizer's own names for the two languages, if it has any.
    codes: tuple[str, str] | None = None


def split_direction(name: str) -> tuple[str, str]:
    source, _, target = name.partition("-")
    if not source or not target or "-" in target:
        raise InputError(f"{name!r} is no direction. Write one as en-fr.")
    return source, target


def find_direction(name: str, tokenizer: Any, config: Any) -> Direction:
    """The model's language tokens or prompt for a direction. Raises if it has none."""
    pair, start = split_direction(name), getattr(config, "decoder_start_token_id", None)
    refusal = f"{config.name_or_path} cannot translate {name}:"
    tokens = list(getattr(tokenizer, "lang_token_to_id", ())) or tokenizer.get_vocab()
    if hasattr(tokenizer, "src_lang") and (known := _found(_LANGUAGE_TOKEN, tokens)):
        source, target = (_choose(known, language, refusal) for language in pair)
        token = tokenizer.convert_tokens_to_ids(known[target])
        # The first mBART starts from the language token; the others write it.
        starts = config.model_type == "mbart" and not tokenizer.prefix_tokens
        opening = (token,) if starts else (tokenizer.eos_token_id, token)
        return Direction(*pair, opening, codes=(source, target))
    if start is None:
        raise InputError(f"{refusal} its config has no decoder_start_token_id.")
    fixed = getattr(config, "langs", None) or [
        getattr(tokenizer, side, None) for side in ("source_lang", "target_lang")
    ]
    for own, asked in zip(fixed, pair, strict=True):
        # A longer name may be a family of languages, whose members we cannot list.
        language = Tag.parse(own or "").language
        if len(language) == 2 and language != Tag.parse(asked).language:
            raise InputError(f"{refusal} it was built for {fixed[0]}-{fixed[1]}.")
    if known := _found(_TARGET_TOKEN, tokens):
        return Direction(*pair, (start,), f"{known[_choose(known, pair[1], refusal)]} ")
    if any(fixed) or config.model_type == "marian":
        return Direction(*pair, (start,))
    prefix = f"translate {_english_name(pair[0])} to {_english_name(pair[1])}: "
    return Direction(*pair, (start,), _task_prefixes(config).get(_key(pair), prefix))


def _english_name(code: str) -> str:
    """Such as French, Brazilian Portuguese or Serbian (Latn)."""
    names, (language, *variant) = Locale("en").languages, Tag.parse(code)
    name = names.get(code.lower().split("_")[0]) or names.get(language, language)
    if not (variant := list(filter(None, variant))):
        return name
    return names.get("_".join([language, *variant]), f"{name} ({', '.join(variant)})")


def _key(pair: Iterable[str]) -> tuple[tuple[str, str], ...]:
    """A direction as (language, script) pairs, so that its spellings compare equal."""
    return tuple((tag.language, tag.likely_script) for tag in map(Tag.parse, pair))


def _task_prefixes(config: Any) -> dict[Any, str]:
    tasks = getattr(config, "task_specific_params", None) or {}
    return {
        _key(found.groups()): settings["prefix"]
        for task, settings in tasks.items()
        if (found := re.fullmatch(r"translation_(\w+)_to_(\w+)", task))
        and "prefix" in settings
    }


def untaught(names: Iterable[str], config: Any) -> list[str]:
    """The directions missing from the model's own list, where it has one."""
    taught = _task_prefixes(config)
    return [name for name in names if taught and _key(name.split("-")) not in taught]


def _found(pattern: re.Pattern[str], tokens: Iterable[str]) -> dict[str, str]:
    """The language tokens among `tokens`, by their codes."""
    matches = filter(None, map(pattern.fullmatch, tokens))
    return {match[1] or match[2]: match[0] for match in matches}


def _choose(codes: Iterable[str], language: str, refusal: str) -> str:
    """The model's code for a language: in its script, and for its region if it can."""
    asked = Tag.parse(language)
    tags = {code: Tag.parse(code) for code in sorted(codes)}
    fitting = [code for code in tags if tags[code].language == asked.language]
    if not fitting:
        raise InputError(f"{refusal} it has no language token for {language!r}.")
    best = max(
        fitting,
        key=lambda code: (
            code.lower() == language.lower(),
            tags[code].likely_script == asked.likely_script,
            tags[code].region == asked.region,
            not tags[code].region,
        ),
    )
    # A bare language makes no claim about its script.
    script = tags[best].likely_script
    if (asked.script or asked.region) and script and script != asked.likely_script:
        raise InputError(
            f"{refusal} {language} is written in the script {asked.likely_script}, "
            f"and the model's token {best} stands for {script}."
        )
    return best


@contextmanager
def set_languages(tokenizer: Any, direction: Direction) -> Iterator[None]:
    """Set the tokenizer's source and target languages within the block."""
    if direction.codes is None:
        yield
        return
    before = tokenizer.src_lang, tokenizer.tgt_lang
    tokenizer.src_lang, tokenizer.tgt_lang = direction.codes
    try:
        yield
    finally:
        tokenizer.src_lang, tokenizer.tgt_lang = before


def lost_share(tokenizer: Any, texts: Sequence[str], side: str) -> float:
    """The share of letters that become unknown tokens, or 0 if it is harmless.

    Counting tokens would mislead: a whole Japanese sentence becomes one of them.
    """
    sample = list(texts[:: len(texts) // _SAMPLE + 1])
    rows = tokenizer(**{side: sample}, add_special_tokens=False, verbose=False)
    lost = sum(
        _letters(text) - _letters(tokenizer.decode(row, skip_special_tokens=True))
        for text, row in zip(sample, rows["input_ids"], strict=True)
        if tokenizer.unk_token_id in row
    )
    letters = sum(map(_letters, sample))
    return lost / letters if lost > _MOST_LOST * letters + _SPARE_LETTERS else 0.0


def _letters(text: str) -> int:
    return sum(map(str.isalpha, text))


class Pair(Row):
    """A row that also knows its direction, and its whole reference."""

    direction: Direction
    reference: str

    @property
    def decoder_inputs(self) -> list[int]:
        """The targets shifted right behind the start token, for teacher forcing."""
        return [self.direction.opening[0], *self.targets[:-1]]
