from itertools import product
from math import exp, prod
from statistics import NormalDist

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sopo.recipes.btprop.calibration import Calibration
from sopo.recipes.btprop.tree import Curve, Emissions, Node, bin_of, posterior

# P(child true | parent), by the parent's state.
CHILD_TRUE = {
    "equivalent": {True: 1, False: 0},
    "entailed": {True: 1, False: 0.5},
    "entailing": {True: 0.5, False: 0},
    "contradiction": {True: 0, False: 0.5},
}


@st.composite
def trees(draw):
    nodes = [Node("", draw(st.floats(0, 1)))]
    for _ in range(draw(st.integers(1, 7))):
        parent, relation = draw(st.sampled_from(nodes[:])), draw(st.sampled_from(["", "", *CHILD_TRUE]))
        nodes.append(Node("", draw(st.floats(0, 1)), relation))
        (parent.children if relation else parent.parts).append(nodes[-1])
    return nodes


def likelihood(emissions, score, is_true):
    if isinstance(emissions, Emissions):
        return (emissions.true if is_true else emissions.false)[bin_of(score)]
    return emissions.belief(score) if is_true else 1 - emissions.belief(score)


def enumerated(nodes, emissions):
    mass = {True: 0.0, False: 0.0}
    for states in product([True, False], repeat=len(nodes)):
        state, weight = dict(zip(map(id, nodes), states, strict=True)), 1.0
        for node, is_true in zip(nodes, states, strict=True):
            weight *= likelihood(emissions, node.score, is_true)
            chances = [(CHILD_TRUE[child.relation][is_true], state[id(child)]) for child in node.children]
            weight *= prod(chance if holds else 1 - chance for chance, holds in chances)
            if node.parts:
                all_true = all(state[id(part)] for part in node.parts)
                weight *= all_true if is_true else (not all_true) / (2 ** len(node.parts) - 1)
        mass[states[0]] += weight
    return mass[True] / sum(mass.values())


@given(trees(), st.lists(st.tuples(st.floats(0, 1), st.booleans())))
def test_inference_equals_enumeration(nodes, labelled):
    fitted = Curve.fit([score for score, _ in labelled], [truth for _, truth in labelled])
    for emissions in (Emissions(), fitted):
        assert posterior(nodes[0], emissions) == pytest.approx(enumerated(nodes, emissions), rel=1e-6)


@pytest.mark.parametrize(
    ("root", "children", "expected"),
    [
        (0.8, [Node("", 0.1, "equivalent")], 0.1990),
        (0.95, [Node("", 0.95, "entailed")], 0.7324),
        (0.3, [], 0.3),
    ],
)
def test_check_values(root, children, expected):
    assert round(posterior(Node("", root, children=children), Emissions()), 4) == expected


def test_a_fitted_curve_is_the_ratio_of_two_normal_densities():
    odds = [1, 5, -7, -3]  # means of 3 and -5, each with a variance of 4, to which the fit adds 1
    fitted = Curve.fit([1 / (1 + exp(-x)) for x in odds], [True, True, False, False])
    true, false = (NormalDist(mean, 5**0.5).pdf(0) for mean in (3, -5))
    assert fitted.belief(0.5) == pytest.approx(true / (true + false), rel=1e-3)


def test_a_fitted_curve_keeps_the_ranking_within_a_bin_and_rules_nothing_out():
    fitted = Curve.fit([0.0, 1.0], [False, True])
    assert 0 < fitted.belief(0) < fitted.belief(1) < 1
    curve = Curve(0.5, -3)
    alone = [posterior(Node("", score), curve) for score in (0.001, 0.002, 0.1)]
    assert alone == sorted(set(alone))
    assert alone[1] == pytest.approx(
        posterior(Node("", 0.002, children=[Node("", 0.04743, "equivalent")]), curve), abs=1e-4
    )


@pytest.mark.parametrize(("false_share", "threshold"), [(0.5, 0.35), (0.05, 0.8)])
def test_the_threshold_rises_where_false_claims_are_rare(false_share, threshold):
    doubts = {True: [0.1, 0.1, 0.1, 0.7], False: [0.6, 0.6, 0.9, 0.9]}
    rows = [{"prior": 1 - d, "posterior": 0.5, "supported": truth} for truth in doubts for d in doubts[truth]]
    fitted = Calibration.unfitted().with_threshold(rows, false_share)
    assert fitted.threshold == pytest.approx(threshold, abs=1e-4)


def test_until_it_is_fitted_a_tree_cannot_overrule_the_judge():
    fit, root = Calibration.unfitted(), Node("", 0.15, children=[Node("", 0.99, "equivalent")])
    believed = posterior(root, fit.emissions)
    assert believed > 0.9 and fit.blend(root.score, believed) == pytest.approx(0.15, abs=1e-5)
