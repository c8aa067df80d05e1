"""Verdicts on made-up results, so that the right answer is known."""

import numpy as np
import pytest
from scipy import stats

from fedbook.study.findings import (
    FINDINGS,
    MARGINS,
    NOT_REPRODUCED,
    REPRODUCED,
    UNDECIDED,
    judge,
    over_seeds,
    points,
    verdict,
)
from fedbook.study.quoted import quoted
from fedlib import Experiment, Result

NEAR = next(finding for finding in FINDINGS if finding.near)


def made(task, init, setting, rows, **config):
    """A result whose test examples have the sums `rows`."""
    experiment = Experiment(task=task, init=init, setting=setting, **config)
    scores = {"metric": "m", "languages": {"en": 1}, "average": 1}
    return Result(
        config=experiment.model_dump(mode="json"),
        environment={},
        data={"digest": "d", "test": {"en": len(rows)}},
        initial_validation=scores,
        history=[],
        best_round=0,
        test=scores,
        outcomes=[
            {"language": "en", "client": "c", "group": str(i), "sums": row}
            for i, row in enumerate(rows)
        ],
    )


def twice(results):
    """Each result again under a second seed, without which nothing is decided."""
    return [
        result.model_copy(update={"config": result.config | {"seed": seed}})
        for result in results
        for seed in (0, 1)
    ]


def classifier(init, setting, right, seed=0):
    rows = [[i in right, 1] for i in range(200)]
    return made("classification", init, setting, rows, seed=seed)


@pytest.mark.parametrize(
    ("low", "high", "margin", "expected"),
    [
        (0.1, 3, None, REPRODUCED),
        (0, 3, None, UNDECIDED),
        (-3, 0, None, UNDECIDED),
        (-3, -0.1, None, NOT_REPRODUCED),
        (-9, 1.9, 2, REPRODUCED),
        (1, 3, 2, UNDECIDED),
        (2.1, 3, 2, NOT_REPRODUCED),
    ],
)
def test_the_rule(low, high, margin, expected):
    assert verdict(low, high, margin) == expected


def test_the_papers_own_numbers_bear_out_its_findings():
    def sizes(table):
        def of(row):
            return points(table.task, table.score(*row))

        return {
            f.claim: f.size(of) for f in FINDINGS if set(f.signs) <= set(table.rows)
        }

    news = sizes(quoted(3)["xglue-nc"])
    assert list(news.values()) == pytest.approx([7.7, 6.0, 4.6, 1.4, 7.4, 5.8, 0.2])
    assert min(sizes(quoted(1)["europarl"]).values()) == pytest.approx(
        100 * np.log(5.4 / 6.7)
    )
    assert round(sizes(quoted(1)["un"])[NEAR.claim]) == MARGINS["masked-lm"]


def test_each_finding_is_judged_on_its_own_rows():
    right = {
        ("pretrained", "centralized"): range(180),
        ("pretrained", "iid"): range(150),
        ("pretrained", "non-iid"): range(180),
        ("random", "centralized"): range(120),
        ("random", "iid"): range(60),
        ("random", "non-iid"): range(5, 65),
    }
    judged = judge(twice(classifier(*row, hits) for row, hits in right.items()))
    assert [(j.size.estimate, j.verdict) for j in judged] == [
        (30, REPRODUCED),
        (30, REPRODUCED),
        (30, REPRODUCED),
        (0, REPRODUCED),
        (0, UNDECIDED),
        (15, REPRODUCED),
        (-15, NOT_REPRODUCED),
    ]
    assert judge([classifier("pretrained", "iid", range(9))]) == []


@pytest.mark.parametrize(("gain", "expected"), [(0.5, REPRODUCED), (0.1, UNDECIDED)])
def test_nearness_counts_only_where_training_gains_more_than_the_margin(gain, expected):
    def model(setting, loss, rounds=1):
        return made("masked-lm", "pretrained", setting, [[loss, 1]] * 9, rounds=rounds)

    results = [model("centralized", 3, 0), model("centralized", 3 - gain)]
    _, near = judge(twice([*results, model("non-iid", 3.05 - gain)]))
    assert (near.finding, near.verdict) == (NEAR, expected)
    assert near.size.estimate == pytest.approx(5)


def test_one_seed_cannot_rank_two_trained_rows():
    results = [classifier("random", "iid", range(150))]
    results.append(classifier("random", "non-iid", range(50)))
    assert [(j.verdict, j.obstacle) for j in judge(results)] == [
        (UNDECIDED, "one seed")
    ]
    assert [j.verdict for j in judge(twice(results))] == [REPRODUCED]


@pytest.mark.parametrize(("majority", "expected"), [(15, REPRODUCED), (16, UNDECIDED)])
def test_a_classifier_near_the_majority_class_decides_nothing(majority, expected):
    baseline = {"baseline": {"model": 25, "majority_class": majority}}
    worse = classifier("random", "non-iid", range(50)).model_copy(update=baseline)
    [found] = judge(twice([classifier("random", "iid", range(150)), worse]))
    assert found.verdict == expected


@pytest.mark.parametrize(("limit", "expected"), [(60, REPRODUCED), (50, UNDECIDED)])
def test_a_masked_lm_that_has_not_learnt_decides_nothing(limit, expected):
    def model(init, setting, perplexity, rounds=1):
        rows = [[np.log(perplexity), 1]] * 9
        result = made("masked-lm", init, setting, rows, rounds=rounds)
        test = result.test.model_copy(update={"average": perplexity})
        return result.model_copy(update={"test": test})

    results = twice([model("random", "iid", 20), model("random", "non-iid", 55)])
    untrained = model("pretrained", "centralized", limit, rounds=0)
    for [found] in (judge(results, unigram=limit), judge([*results, untrained])):
        assert found.verdict == expected


def test_seeds_that_disagree_leave_a_finding_undecided():
    def judged(leads):
        results = [classifier("random", "non-iid", range(50), s) for s in range(4)]
        results += [
            classifier("random", "iid", range(50 + lead), seed)
            for seed, lead in enumerate(leads)
        ]
        [found] = judge(results)
        return found.size.estimate, found.verdict

    assert judged([40, 40, 40]) == (20, REPRODUCED)
    assert judged([10, 20, 90]) == (20, UNDECIDED)


def test_with_a_noiseless_test_set_the_interval_is_students():
    sizes = np.array([1.0, 2.5, 7.0])
    expected = stats.ttest_1samp(sizes, 0).confidence_interval()
    found = over_seeds(np.repeat(sizes[:, None], 50, axis=1))
    assert (found.low, found.high) == pytest.approx(tuple(expected))
