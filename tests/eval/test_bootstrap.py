import numpy as np
import pytest
from scipy import stats

from sopo import Example, Span
from sopo.core.proportions import holm
from sopo.eval.bootstrap import Estimate, p_value, resample
from sopo.eval.predictions import Prediction
from sopo.eval.primary import mean_ratio
from sopo.eval.slices import hard_cases


def counts(random, sources, skill, each=6):
    """F1 counts for rows whose difficulty is their source's. The true F1 is `skill` / 2."""
    sizes = random.integers(1, 40, (sources, each))
    hits = random.binomial(sizes, skill * random.beta(0.5, 0.5, (sources, 1)))
    return np.stack([hits.ravel(), sizes.ravel()], 1).astype(float)


def test_the_paired_interval_agrees_with_scipy():
    first, second = (counts(np.random.default_rng(1), 80, skill) for skill in (0.9, 0.8))
    a, b = resample([[first], [second]], mean_ratio, range(len(first)), 20_000)

    def difference(*columns, axis):
        hits, sizes, other_hits, other_sizes = (column.sum(axis) for column in columns)
        return hits / sizes - other_hits / other_sizes

    theirs = stats.bootstrap(
        (*first.T, *second.T),
        difference,
        paired=True,
        method="percentile",
        n_resamples=20_000,
        rng=2,
        batch=1000,
    )
    ours = Estimate.of(0, a - b)
    assert (ours.low, ours.high) == pytest.approx(
        theirs.confidence_interval, abs=0.03 * (ours.high - ours.low)
    )


def test_intervals_over_sources_cover_the_truth_and_those_over_examples_do_not():
    random, covered = np.random.default_rng(0), {"source": [], "example": []}
    for trial in range(500):
        tables = [[counts(random, 100, skill, 4)] for skill in (1.0, 0.8)]
        for unit, units in (("source", np.arange(400) // 4), ("example", range(400))):
            a, b = resample(tables, mean_ratio, list(units), 400, trial)
            interval = Estimate.of(0, a - b)
            covered[unit].append(interval.low <= 0.1 <= interval.high)
    assert np.mean(covered["source"]) == pytest.approx(0.95, abs=0.025)
    assert np.mean(covered["example"]) < 0.8


def test_equal_methods_with_three_noisy_seeds_are_seldom_called_different():
    random, alarms = np.random.default_rng(0), []
    for trial in range(400):
        skills = random.normal(0.5, 0.08, (2, 3))
        systems = [[np.stack([random.random(300) < p, np.ones(300)], 1) for p in seeds] for seeds in skills]
        a, b = resample(systems, mean_ratio, range(300), 300, trial)
        alarms.append(p_value(a - b) < 0.05)
    assert 0 < np.mean(alarms) <= 0.05


def test_p_values_and_holm():
    assert p_value(np.ones(999)) == 0.002 and p_value(np.zeros(999)) == 1
    assert holm([0.01, 0.04, 0.03, 0.005, 0.9]) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.9])


def test_slices_and_the_histogram():
    spans = [(), (Span(0, 1),), (Span(0, 2),), tuple(Span(n, n + 20) for n in range(0, 150, 30))]
    examples = [
        Example(id=str(n), context="c" * n, response="r" * 200, spans=s) for n, s in enumerate(spans, 1)
    ]
    predictions = {example.id: Prediction((Span(0, 1),), True) for example in examples}
    result = hard_cases(examples, predictions | {"1": Prediction((), False, failure="unparsable")})
    assert {name: (part["n"], round(part["span_f1"], 2)) for name, part in result["slices"].items()} == {
        "0-0.5% hallucinated": (1, 1),
        "0.5-1% hallucinated": (1, 0.67),
        "25-100% hallucinated": (1, 0.02),
        "1 span": (2, 0.8),
        "4 or more spans": (1, 0.02),
        "context length percentile 0-50": (2, 1),
        "context length percentile 50-75": (1, 0.67),
        "context length percentile 99-100": (1, 0.02),
    }
    assert result["f1_histogram"] == [2, 0, 0, 0, 0, 0, 1, 0, 0, 1]
