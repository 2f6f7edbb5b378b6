"""A hidden Markov tree over related statements, and exact inference on it."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod

BIN_EDGES = (0.19, 0.39, 0.69, 0.89)
# P(the child is true), given a true parent and a false one.
TRANSITIONS = {
    "equivalent": (1.0, 0.0),
    "entailed": (1.0, 0.5),  # by the parent
    "entailing": (0.5, 0.0),
    "contradiction": (0.0, 0.5),
}


@dataclass
class Node:
    text: str
    score: float  # the judge's probability that the evidence supports it
    relation: str = ""  # to its parent; none for the root and for a part
    children: list["Node"] = field(default_factory=list)
    parts: list["Node"] = field(default_factory=list)  # which together say what this node says


@dataclass(frozen=True)
class Emissions:
    """P(the score's bin) for true and for false statements. The defaults are those of BTProp's code."""

    true: Sequence[float] = (0.1190, 0.0516, 0.0992, 0.0833, 0.6468)
    false: Sequence[float] = (0.2971, 0.0957, 0.1557, 0.1343, 0.3171)

    @classmethod
    def fit(cls, scores: Sequence[float], truths: Sequence[bool]) -> "Emissions":
        """Each bin starts with one count, so that no score rules a state out."""
        counts, bins = Counter(zip(truths, map(bin_of, scores), strict=True)), range(len(BIN_EDGES) + 1)
        rows = ([counts[truth, index] + 1 for index in bins] for truth in (True, False))
        return cls(*([count / sum(row) for count in row] for row in rows))


def bin_of(score: float) -> int:
    return bisect_left(BIN_EDGES, score)


def posterior(root: Node, emissions: Emissions) -> float:
    """P(the root is true), from a prior of 0.5. A root alone keeps its score."""
    return _belief(root, emissions) if root.children or root.parts else root.score


def _belief(node: Node, emissions: Emissions) -> float:
    """beta(true) / (beta(true) + beta(false)). Normalising each subtree prevents underflow."""
    true, false = emissions.true[bin_of(node.score)], emissions.false[bin_of(node.score)]
    for child in node.children:
        belief = _belief(child, emissions)
        if_true, if_false = (p * belief + (1 - p) * (1 - belief) for p in TRANSITIONS[child.relation])
        true, false = true * if_true, false * if_false
    if node.parts:
        all_true = prod(_belief(part, emissions) for part in node.parts)
        true, false = true * all_true, false * (1 - all_true) / (2 ** len(node.parts) - 1)
    return true / (true + false)
