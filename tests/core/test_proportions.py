import pytest
from scipy.stats import binomtest

from sopo.core.proportions import mcnemar, wilson


@pytest.mark.parametrize(("hits", "total"), [(0, 5), (5, 5), (3, 6), (30, 1000), (1450, 3000)])
def test_the_interval_and_the_test_agree_with_scipy(hits, total):
    assert wilson(hits, total) == pytest.approx(binomtest(hits, total).proportion_ci(method="wilson"))
    assert mcnemar(hits, total - hits) == pytest.approx(binomtest(hits, total).pvalue)


def test_no_differing_pairs_are_no_evidence():
    assert mcnemar(0, 0) == 1
