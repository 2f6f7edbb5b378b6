from itertools import product
from math import prod

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sopo.recipes.btprop.tree import Emissions, Node, bin_of, posterior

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


def enumerated(nodes, emissions):
    mass = {True: 0.0, False: 0.0}
    for states in product([True, False], repeat=len(nodes)):
        state, weight = dict(zip(map(id, nodes), states, strict=True)), 1.0
        for node, is_true in zip(nodes, states, strict=True):
            weight *= (emissions.true if is_true else emissions.false)[bin_of(node.score)]
            chances = [(CHILD_TRUE[child.relation][is_true], state[id(child)]) for child in node.children]
            weight *= prod(chance if holds else 1 - chance for chance, holds in chances)
            if node.parts:
                all_true = all(state[id(part)] for part in node.parts)
                weight *= all_true if is_true else (not all_true) / (2 ** len(node.parts) - 1)
        mass[states[0]] += weight
    return mass[True] / sum(mass.values())


@given(trees(), st.lists(st.tuples(st.floats(0, 1), st.booleans())))
def test_inference_equals_enumeration(nodes, labelled):
    fitted = Emissions.fit([score for score, _ in labelled], [truth for _, truth in labelled])
    for emissions in (Emissions(), fitted):
        assert posterior(nodes[0], emissions) == pytest.approx(enumerated(nodes, emissions), rel=1e-9)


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


def test_fitting_counts_scores_by_bin_and_rules_nothing_out():
    fitted = Emissions.fit([0.19, 0.2, 0.9, 1.0, 0.0], [False, False, True, True, False])
    assert fitted.true == [1 / 7, 1 / 7, 1 / 7, 1 / 7, 3 / 7]
    assert fitted.false == [3 / 8, 2 / 8, 1 / 8, 1 / 8, 1 / 8]
