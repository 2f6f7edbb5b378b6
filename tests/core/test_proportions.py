import pytest
from scipy.stats import binomtest, fisher_exact

from sopo.core.proportions import fisher, mcnemar, newcombe, wilson


@pytest.mark.parametrize(("hits", "total"), [(0, 5), (5, 5), (3, 6), (30, 1000), (1450, 3000)])
def test_the_interval_and_the_test_agree_with_scipy(hits, total):
    assert wilson(hits, total) == pytest.approx(binomtest(hits, total).proportion_ci(method="wilson"))
    assert mcnemar(hits, total - hits) == pytest.approx(binomtest(hits, total).pvalue)


def test_no_differing_pairs_are_no_evidence():
    assert mcnemar(0, 0) == 1


def test_the_interval_of_a_difference_is_the_root_of_wilsons_margins():
    assert newcombe((48, 80), (56, 70)) == pytest.approx((0.0524, 0.3339), abs=1e-4)
    assert newcombe((0, 10), (0, 20)) == pytest.approx((-0.2775, 0.1611), abs=1e-4)


@pytest.mark.parametrize("counts", [((5, 500), (1, 10)), ((9, 10), (300, 900)), ((0, 3), (0, 1))])
def test_the_exact_test_agrees_with_scipy(counts):
    table = [[hits, total - hits] for hits, total in counts]
    tails = [2 * fisher_exact(table, alternative=side).pvalue for side in ("less", "greater")]
    assert fisher(*counts) == pytest.approx(min(1, *tails))
