"""Sets the judges of a `sopo factuality` run on RAGTruth's test responses beside the human labels.

The run needs `--claims sentences`.
Usage: python eval/judge_agreement.py FOLDER [SOURCE]
"""

import sys
from itertools import combinations
from pathlib import Path

import numpy as np

from sopo.cli.printing import show_tables
from sopo.core.example import Example
from sopo.core.files import JsonObject, read_jsonl
from sopo.core.table import Table, percent
from sopo.data.sources import load_examples
from sopo.eval.bootstrap import Array, Estimate
from sopo.recipes.factuality.judging import is_clear

HUMAN = "human labels"
DRAWS = 10_000


def count(rows: list[JsonObject], labelled: list[Example]) -> tuple[list[str], list[str], Array]:
    """Returns the judges, the generators, and the counts of claims.

    The counts are by [judge, generator, prompt, supported by the labels, supported by the judge].
    """
    gold = {(example.question, example.response): example for example in labelled}
    failed = {row["id"] for row in rows if row["failed"]}
    rows = [row for row in rows if row["id"] not in failed]
    judges = list(dict.fromkeys(row["judge"] for row in rows))
    generators = list(dict.fromkeys(row["generator"] for row in rows))
    prompts = list(dict.fromkeys(row["id"] for row in rows))
    counts = np.zeros([len(judges), len(generators), len(prompts), 2, 2])
    for row in rows:
        answer = gold[row["question"], row["response"]]
        cell = counts[
            judges.index(row["judge"]), generators.index(row["generator"]), prompts.index(row["id"])
        ]
        for claim in row["claims"]:
            by_labels = bool(is_clear(answer, claim["text"], list(answer.spans)))
            cell[int(by_labels), int(claim["supported"])] += 1
    return judges, generators, counts


def interval(values: Array) -> str:
    """Formats the first value, which is the sample's own, with the interval of the draws that follow it."""
    found = Estimate.of(values[0], values[1:])
    return f"{percent(found.value)} ({percent(found.low)} to {percent(found.high)})"


def tables(judges: list[str], generators: list[str], counts: Array) -> list[Table]:
    prompts = counts.shape[2]
    draws = np.random.default_rng(0).multinomial(prompts, np.full(prompts, 1 / prompts), DRAWS)
    weights = np.vstack([np.ones(prompts), draws])  # [draw, prompt], where draw 0 is the sample itself
    confusion = np.einsum("dp,jgpab->jdab", weights, counts)  # [judge, draw, by the labels, by the judge]
    recalls = np.diagonal(confusion, axis1=2, axis2=3) / confusion.sum(3)
    claims = counts[0].sum((2, 3))  # [generator, prompt]
    # From here on, the first axis has the labels and then each judge.
    supported = np.stack([counts[0, :, :, 1].sum(2), *counts[..., 1].sum(3)])
    precision = (supported / np.maximum(claims, 1)) @ weights.T / ((claims > 0) @ weights.T)
    # For each pair of generators, does a judge rank the two as the labels do?
    first, second = zip(*combinations(range(len(generators)), 2), strict=True)
    orders = np.sign(precision[:, first] - precision[:, second])
    agreeing = (orders[1:] == orders[0]).mean(1)
    agreement = [
        [name, interval(recall.mean(1)), *map(percent, recall[0]), interval(pairs)]
        for name, recall, pairs in zip(judges, recalls, agreeing, strict=True)
    ]
    ranked = [[generators[g], *map(interval, precision[:, g])] for g in np.argsort(-precision[0, :, 0])]
    header = [
        "judge",
        "balanced accuracy",
        "unsupported found",
        "supported kept",
        "pairs in the labels' order",
    ]
    note = f"{claims.sum():,.0f} sentences. The 95% intervals resample the {prompts:,} prompts."
    return [
        Table("agreement", "Agreement with the labels, in percent", header, agreement, note),
        Table("precision", "Precision, in percent", ["generator", HUMAN, *judges], ranked, ""),
    ]


def main(folder: str, source: str = "ragtruth") -> None:
    rows = [row for _, row in read_jsonl(Path(folder) / "verdicts.jsonl")]
    try:
        counts = count(rows, load_examples(source, "test"))
    except (KeyError, ValueError) as error:
        sys.exit(f"{folder} is no run on {source}'s test rows with --claims sentences: {error!s:.200}")
    show_tables(tables(*counts))


if __name__ == "__main__":
    main(*sys.argv[1:])
