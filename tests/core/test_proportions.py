import pytest
from scipy.stats import binomtest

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


@pytest.mark.parametrize(
    ("first", "second", "p"),
    [
        ((0, 3), (3, 3), 2 / 20),
        ((3, 4), (1, 4), 2 * 17 / 70),
        ((2.8, 4.2), (1.1, 3.9), 2 * 17 / 70),
        ((1, 2), (0, 8), 2 * 2 / 10),  # the smaller tail is doubled, though the other has no such table
        ((0, 3), (0, 1), 1),
    ],
)
def test_the_exact_test_doubles_the_smaller_tail(first, second, p):
    assert [fisher(first, second), fisher(second, first)] == pytest.approx([p, p])
