"""A hidden Markov tree over related statements, and exact inference on it."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import log, prod, tanh
from statistics import fmean, pvariance

_LEAST = 1e-6  # This keeps log-odds finite.
BIN_EDGES = (0.19, 0.39, 0.69, 0.89)
# P(the child is true), given a true parent and a false one.
TRANSITIONS = {
    "equivalent": (1.0, 0.0),
    "entailed": (1.0, 0.5),  # The parent entails the child.
    "entailing": (0.5, 0.0),
    "contradiction": (0.0, 0.5),
}


@dataclass
class Node:
    text: str
    score: float  # The judge's probability that the evidence supports it.
    relation: str = ""  # Its relation to its parent. The root and the parts have none.
    children: list["Node"] = field(default_factory=list)
    parts: list["Node"] = field(default_factory=list)  # Together they say what this node says.


@dataclass(frozen=True)
class Emissions:
    """P(the score's bin) for true and for false statements. The defaults are those of BTProp's code."""

    true: Sequence[float] = (0.1190, 0.0516, 0.0992, 0.0833, 0.6468)
    false: Sequence[float] = (0.2971, 0.0957, 0.1557, 0.1343, 0.3171)

    def belief(self, score: float) -> float:
        true, false = self.true[bin_of(score)], self.false[bin_of(score)]
        return true / (true + false)


@dataclass(frozen=True)
class Curve:
    """Emissions that keep the judge's ranking: a score's log-odds are normal, with a mean for each state."""

    slope: float
    middle: float

    @classmethod
    def fit(cls, scores: Sequence[float], truths: Sequence[bool]) -> "Curve":
        pairs = list(zip(map(log_odds, scores), truths, strict=True))
        true, false = ([x for x, truth in pairs if truth == state] or [0.0] for state in (True, False))
        # This is never 0, so no score rules a state out.
        variance = 1 + (pvariance(true) + pvariance(false)) / 2
        return cls((fmean(true) - fmean(false)) / variance, (fmean(true) + fmean(false)) / 2)

    def belief(self, score: float) -> float:
        return from_log_odds(self.slope * (log_odds(score) - self.middle))


def log_odds(probability: float) -> float:
    return log((probability + _LEAST) / (1 - probability + _LEAST))


def from_log_odds(value: float) -> float:
    return (1 + tanh(value / 2) * (1 - _LEAST)) / 2


def bin_of(score: float) -> int:
    return bisect_left(BIN_EDGES, score)


def posterior(root: Node, emissions: Emissions | Curve) -> float:
    """Returns P(the root is true), from a prior of 0.5. Under a table, a lone root keeps its own score."""
    is_kept = isinstance(emissions, Emissions) and not (root.children or root.parts)
    return root.score if is_kept else _belief(root, emissions)


def _belief(node: Node, emissions: Emissions | Curve) -> float:
    """Returns the share of a subtree's likelihood in which its root is true. Shares cannot underflow."""
    true = emissions.belief(node.score)
    false = 1 - true
    for child in node.children:
        belief = _belief(child, emissions)
        if_true, if_false = (p * belief + (1 - p) * (1 - belief) for p in TRANSITIONS[child.relation])
        true, false = true * if_true, false * if_false
    if node.parts:
        all_true = prod(_belief(part, emissions) for part in node.parts)
        true, false = true * all_true, false * (1 - all_true) / (2 ** len(node.parts) - 1)
    return true / (true + false)
