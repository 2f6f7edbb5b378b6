"""Scores the published probabilities of belief trees against RAGTruth's labels.

python eval/belief_trees.py RAGTRUTH_FOLDER [RUN]

With a run of `sopo btprop train`, it first replaces the published file with that run's probabilities.
"""

import sys
from pathlib import Path
from statistics import fmean

from sopo.core.files import JsonObject, read_jsonl, read_record, write_jsonl
from sopo.data.ragtruth import read_ragtruth
from sopo.recipes.btprop.calibration import Calibration
from sopo.recipes.btprop.claims import sentence_claims
from sopo.recipes.btprop.metrics import measure
from sopo.recipes.btprop.tree import Curve, Node, from_log_odds, log_odds, posterior

PUBLISHED = Path(__file__).parent / "published" / "belief-trees.jsonl"
SYSTEMS = ("judge", "untrained", "trained", "blended", "unfitted", "averaged")


def node_of(tree: JsonObject) -> Node:
    children, parts = ([node_of(each) for each in tree[key]] for key in ("children", "parts"))
    return Node(tree["text"], tree["score"], tree["relation"], children, parts)


def mean_score(root: Node) -> float:
    """Returns the score that the claim and its children have on average, by their log-odds."""
    return from_log_odds(fmean(log_odds(node.score) for node in [root, *root.children, *root.parts]))


def publish(run: Path) -> None:
    """Writes each claim's probability of being true under each system, without the data set's own text."""
    untrained = {row["id"]: row for _, row in read_jsonl(run / "untrained.jsonl")}
    curve = Curve(**read_record(run / "calibration.json")["emissions"])
    rows = []
    for _, row in read_jsonl(run / "scores.jsonl"):
        if row["status"] != "scored":
            continue
        before = untrained[row["id"]]
        root = node_of(before["tree"])
        rows.append(
            {
                "id": row["id"],
                "judge": row["alone"],
                "untrained": before["posterior"],
                "trained": row["posterior"],
                "blended": row["probability"],
                "unfitted": posterior(root, Calibration.unfitted().emissions),
                "averaged": curve.belief(mean_score(root)),
            }
        )
    write_jsonl(PUBLISHED, rows)


def describe(result: JsonObject) -> str:
    """Returns one system's figures as a line of text."""
    cells = [result["system"]]
    for metric in ("auroc", "prauc"):
        cells.append(f"{metric.upper()} {result[metric]['value']:.3f}")
        if gap := result[f"{metric}_difference"]:
            cells.append("{value:+.3f} ({low:+.3f} to {high:+.3f})".format(**gap))
    cells.append(f"calibration error {result['calibration_error']:.3f}")
    return "  ".join(cells)


def main(ragtruth: Path) -> None:
    by_id = {claim.id: claim for claim in sentence_claims(read_ragtruth(ragtruth).test)}
    rows = [row for _, row in read_jsonl(PUBLISHED)]
    truths = [not by_id[row["id"]].label for row in rows]
    sources = [by_id[row["id"]].source_id for row in rows]
    for compared in (SYSTEMS, ("untrained", "trained")):
        print(f"\n{len(rows)} claims, with differences from {compared[0]}")
        probabilities = {name: [row[name] for row in rows] for name in compared}
        for result in measure(probabilities, truths, sources):
            print(describe(result))


if __name__ == "__main__":
    if len(sys.argv) > 2:
        publish(Path(sys.argv[2]))
    main(Path(sys.argv[1]))
