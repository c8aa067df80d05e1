"""Split examples so that no sentence, or translation of it, is in two splits.

No split takes a seed: the texts decide it, so every run meets the same test set.
"""

import hashlib
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from fedlib.data.examples import SPLITS, Corpus, Example, Row, corpus_of
from fedlib.errors import InputError
from fedlib.seeds import derive_seed, generator

HELD_OUT = {"test": 0.2, "validation": 0.15}
# Causes for dropping a row.
HELD_OUT_TOO = "also in a held-out split"
OTHER_LABEL = "same text kept with another label"
_COMMON = "common sentence kept in another split"
# In arrays, a split is its place in SPLITS.
_TRAIN, _VALIDATION, _TEST = range(3)
# A group that no stratum has met, one that a stratum left, and one it needs in train.
_FRESH, _LEFT, _NEEDED = range(3)
Numbers = NDArray[np.intp]
Split = tuple[Corpus, dict[int, str], str]


def fingerprint(text: str) -> str:
    """Normalise a text to find duplicates, ignoring case, spacing and a final stop."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return " ".join(folded.split()).rstrip(".:!。 ")


def split_in_order(keys: Sequence[Hashable]) -> dict[Hashable, str]:
    """A split for each of `keys`: the held-out shares first, then train."""
    held = [name for name in HELD_OUT for _ in range(round(HELD_OUT[name] * len(keys)))]
    return dict.fromkeys(keys, "train") | dict(zip(keys, held, strict=False))


def split_rows(
    rows: Sequence[Row], name: str, held_out: Iterable[str] = HELD_OUT
) -> Split:
    """Keep the splits that `rows` state, and cut any missing one from train.

    Gives the corpus, the cause for each row left out by its index, and a message
    if the rows are too few to fill three splits.
    """
    sentences = sentences_of(rows)
    splits = np.array([SPLITS.index(row.split or "train") for row in rows])
    wanted = [split for split in held_out if SPLITS.index(split) not in splits]
    copies = _crossing(sentences, splits, (_TEST, _VALIDATION, _TRAIN))
    lost = dict.fromkeys(copies, HELD_OUT_TOO)
    kept = np.delete(np.arange(len(rows)), copies)
    groups = np.full(len(rows), -1)
    groups[kept] = merge_groups([rows[at] for at in kept.tolist()], sentences[kept])
    shortage = ""
    if wanted and len(pool := kept[splits[kept] == _TRAIN]):
        units = _numbered(groups[pool].tolist())
        held = _hold_out([rows[at] for at in pool.tolist()], units, wanted)
        splits[pool] = held[units]
        order = (_TRAIN, _TEST, _VALIDATION)
        crossing = kept[_crossing(sentences[kept], splits[kept], order)].tolist()
        left = np.delete(splits, [*lost, *crossing])
        if all(SPLITS.index(split) in left for split in ("train", *wanted)):
            lost |= dict.fromkeys(crossing, _COMMON)
        else:
            shortage = (
                f"{name} has too few rows ({len(pool)}) to set some aside for "
                f"{' and '.join(wanted)}. Add more: rows that share a group or a "
                "sentence count as one."
            )
    # A site's file keeps the numbers that tie its groups to other sites'.
    keep_numbers = all(row.group.isdecimal() for row in rows)
    names: dict[int, str] = {}
    examples = defaultdict(list)
    for at, (row, group) in enumerate(zip(rows, groups.tolist(), strict=True)):
        if at not in lost:
            key = names.setdefault(group, row.group if keep_numbers else str(group))
            examples[SPLITS[splits[at]]].append(_example(row, key))
    same = np.flatnonzero(np.isin(sentences[:, 0], sentences[list(lost), 0])).tolist()
    stay = {(sentences[at, 0], rows[at].label) for at in same if at not in lost}
    for at in lost:
        if rows[at].label and (sentences[at, 0], rows[at].label) not in stay:
            lost[at] = OTHER_LABEL
    return corpus_of(examples), lost, shortage


def split_at_random(rows: Sequence[Row], name: str) -> Split:
    """`split_rows`, with test groups drawn by lot if `rows` mark none.

    No text has a say in the draw, and no test row in which others are kept. Otherwise
    a text that recurs would be all in the test set or all out of it, and that would be
    no sample of the source.
    """
    keys = [row.group or row.aligned or f"row {at}" for at, row in enumerate(rows)]
    tested = {key for key, row in zip(keys, rows, strict=True) if row.split == "test"}
    strata = defaultdict(list)
    for key, row in {} if tested else dict(zip(keys, rows, strict=True)).items():
        if row.split != "validation":
            strata[row.client, row.language].append(key)
    for members in strata.values():
        members.sort(key=lambda key: derive_seed(0, "test", key))
        tested.update(members[: round(HELD_OUT["test"] * len(members))])
    rest, test = [], []
    for key, row in zip(keys, rows, strict=True):
        if key in tested:
            test.append(_example(row, f"test {derive_seed(0, key)}"))
        else:
            rest.append(row)
    if not rest:
        raise InputError(f"{name} has only test rows, and none to train on.")
    corpus, lost, shortage = split_rows(rest, name, ["validation"])
    return replace(corpus, test=tuple(test)), lost, shortage


def split_as_marked(rows: Sequence[Row], name: str) -> Split:
    """Train on every row that is not marked otherwise, so that no row moves another."""
    examples = defaultdict(list)
    for row in rows:
        examples[row.split or "train"].append(_example(row, row.group))
    return corpus_of(examples), {}, ""


SPLITTERS: dict[str, Callable[[Sequence[Row], str], Split]] = {
    "by-text": split_rows,
    "random": split_at_random,
    "none": split_as_marked,
}


def with_independent_test(corpus: Corpus) -> Corpus:
    """`corpus` with one test example of each group, drawn at random."""
    order = generator(0, "one of each group").permutation(len(corpus.test)).tolist()
    kept = sorted({corpus.test[at].group or at: at for at in order}.values())
    spare = Counter({"another of its group is tested": len(order) - len(kept)})
    test = tuple(corpus.test[at] for at in kept)
    return replace(corpus, test=test, dropped=dict(Counter(corpus.dropped) + spare))


def _example(row: Row, group: str) -> Example:
    return Example(row.text, row.language, row.label, group, row.target, row.client)


def sentences_of(rows: Sequence[Row]) -> Numbers:
    """A number for each row's text, and in a second column for its target."""
    texts = (text for row in rows for text in (row.text, row.target) if text)
    return _numbered(map(fingerprint, texts)).reshape(len(rows), -1)


def merge_groups(rows: Sequence[Row], sentences: Numbers) -> Numbers:
    """Each row's group, once groups that share a sentence are joined.

    If one would hold over a third of the sentences, none may grow past a tenth.
    """
    from scipy.sparse import coo_array, csgraph

    units = _numbered(row.group or row.aligned or at for at, row in enumerate(rows))
    ends, count = np.repeat(units, sentences.shape[1]), int(units.max()) + 1
    _, first, shared = np.unique(
        sentences.ravel(), return_index=True, return_inverse=True
    )
    edges = (np.ones(len(ends), bool), (ends, ends[first][shared]))
    _, groups = csgraph.connected_components(coo_array(edges, (count, count)), False)
    # Size is counted in different sentences, so that mere repetition is no chain.
    sizes = np.bincount(ends[first], minlength=count)
    if np.bincount(groups, sizes).max() > max(len(first) / 3, sizes.max()):
        groups = _link_rare(ends, shared, sizes, max(len(first) // 10, sizes.max()))
    return _numbered(groups[units].tolist())


def _link_rare(ends: Numbers, shared: Numbers, sizes: Numbers, most: int) -> Numbers:
    """Link by the rarest sentences first, and by none that makes a group too large."""
    from scipy.cluster.hierarchy import DisjointSet

    counts = np.bincount(shared)
    holders, stops = ends[np.argsort(shared, kind="stable")].tolist(), counts.cumsum()
    links, size = DisjointSet(range(len(sizes))), sizes.tolist()
    for sentence in np.argsort(counts, kind="stable")[np.sum(counts < 2) :]:
        stop = stops[sentence]
        first, *rest = {links[u] for u in holders[stop - counts[sentence] : stop]}
        if (total := size[first] + sum(size[root] for root in rest)) <= most:
            for root in rest:
                links.merge(first, root)
            size[links[first]] = total
    return np.array([links[unit] for unit in range(len(sizes))])


def _crossing(sentences: Numbers, splits: Numbers, order: Sequence[int]) -> list[int]:
    """The rows with a sentence that a split earlier in `order` keeps."""
    taken = np.zeros(sentences.max() + 1, bool)
    crossing = np.zeros(len(splits), bool)
    for split in order:
        crossing |= (splits == split) & taken[sentences].any(axis=1)
        taken[sentences[(splits == split) & ~crossing]] = True
    return np.flatnonzero(crossing).tolist()


def _hold_out(rows: Sequence[Row], groups: Numbers, wanted: Sequence[str]) -> Numbers:
    """Assign groups to splits, stratified by language and client, smallest first."""
    sizes = np.bincount(groups)
    hashes = (hashlib.sha256(row.text.encode()).digest()[:7] for row in rows)
    draws = np.full(len(sizes), 2**63 - 1)
    np.minimum.at(draws, groups, list(map(int.from_bytes, hashes)))
    _, first_rows = np.unique(groups, return_index=True)
    labels = _numbered(row.label for row in rows)[first_rows]
    # Last to be held out: one group of each class, and any that would swamp a split.
    spared = sizes > max(len(rows) / 5, 2 * float(np.median(sizes)))
    by_draw = np.argsort(-draws)
    spared[by_draw[np.unique(labels[by_draw], return_index=True)[1]]] = True
    splits = np.full(len(sizes), _TRAIN, np.intp)
    settled = np.full(len(sizes), _FRESH, np.intp)
    for members in _strata(rows, groups):
        places = _stratified_order(labels[members], draws[members])
        queue = members[np.lexsort((places, spared[members], settled[members]))]
        settled[queue[splits[queue] == _TRAIN][-1:]] = _NEEDED
        if len(members) <= len(wanted):
            continue
        for name in wanted:
            held = int(np.sum(splits[members] == SPLITS.index(name)))
            short = max(round(HELD_OUT[name] * len(members)), 1) - held
            free = queue[(splits[queue] == _TRAIN) & (settled[queue] != _NEEDED)]
            fresh = int(np.sum(settled[free] == _FRESH))
            splits[free[: max(min(short, fresh), int(not held))]] = SPLITS.index(name)
        settled[members] = np.maximum(settled[members], _LEFT)
    return splits


def _strata(rows: Sequence[Row], groups: Numbers) -> list[Numbers]:
    """The groups of each language, of all, and of each client, the fewest first."""
    fields = [("language",), (), ("client",), ("client", "language")]
    strata = []
    for level, names in enumerate(fields if rows[0].client else fields[:2]):
        members, key = defaultdict(list), attrgetter(*names) if names else lambda _: ""
        for row, group in zip(rows, groups.tolist(), strict=True):
            members[key(row)].append(group)
        for name, found in members.items():
            # A client's two rows in some language need not be trained on.
            if len(distinct := np.unique(found)) > 2 or len(names) < 2:
                strata.append(((len(distinct), -level, name), distinct))
    return [distinct for _, distinct in sorted(strata, key=lambda pair: pair[0])]


def _stratified_order(labels: Numbers, draws: Numbers) -> NDArray[np.float64]:
    """Sort keys for a stratified order: any stretch holds each class in proportion.

    Each class starts at a random offset, or a small stratum would always hold out
    its commonest.
    """
    order = np.lexsort((draws, labels))
    _, starts, counts = np.unique(labels[order], return_index=True, return_counts=True)
    offsets = draws[order][starts] % 2**20 / 2**20
    ranks = np.arange(len(order)) + (offsets - starts).repeat(counts)
    return (ranks / counts.repeat(counts))[np.argsort(order)]


def _numbered(keys: Iterable[Hashable]) -> Numbers:
    """Equal keys get equal numbers, from 0 in order of appearance."""
    seen: dict[Hashable, int] = {}
    return np.fromiter((seen.setdefault(key, len(seen)) for key in keys), np.intp)


def one_language_each(examples: Sequence[Example], seed: int) -> list[Example]:
    """One example of each group, and no sentence twice, in the order given.

    Groups come up in a random order, and each goes to whichever of its languages
    (or clients, if the data names them) has the fewest so far. Labels play no part.
    An example without a group is a group by itself.
    """
    members: dict[str | int, list[int]] = defaultdict(list)
    for at, example in enumerate(examples):
        members[example.group or at].append(at)
    groups, rng = list(members.values()), generator(seed, "one language each")
    holders = [(example.client, example.language) for example in examples]
    held: Counter[tuple[str, str]] = Counter()
    kept: dict[str, int] = {}
    for index in rng.permutation(len(groups)):
        shuffled = rng.permutation(groups[index]).tolist()
        sentences = {at: fingerprint(examples[at].text) for at in shuffled}
        if fresh := [at for at in shuffled if sentences[at] not in kept]:
            chosen = min(fresh, key=lambda at: held[holders[at]])
            held[holders[chosen]] += 1
            kept[sentences[chosen]] = chosen
    return [examples[at] for at in sorted(kept.values())]


def with_independent_training(corpus: Corpus, seed: int) -> Corpus:
    """`corpus` with one training example of each group, and the rest counted."""
    train = tuple(one_language_each(corpus.train, seed))
    for kind in ("language", "client"):
        had, has = ({getattr(e, kind) for e in rows} for rows in (corpus.train, train))
        if lost := had - has:
            raise InputError(
                f"A group of translations or copies is one example. That leaves "
                f"{len(train)} to train on, and none for the {kind} {min(lost)!r}. "
                "Add more, or leave it out."
            )
    labels = {fingerprint(row.text): row.label for row in train}
    other = sum(
        labels.get(fingerprint(e.text), e.label) != e.label for e in corpus.train
    )
    spare = {
        "another of its group is trained on": len(corpus.train) - len(train) - other
    }
    dropped = Counter(corpus.dropped) + Counter(spare | {OTHER_LABEL: other})
    return replace(corpus, train=train, dropped=dict(dropped))
