"""`sopo score`"""

import argparse
import json
from pathlib import Path

from sopo.cli.options import add_data
from sopo.cli.printing import print_scores
from sopo.data.sources import load_dataset, select_split
from sopo.eval.metrics import score
from sopo.eval.predictions import read_predictions


def define(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=run)
    parser.add_argument(
        "predictions",
        type=Path,
        help="A file whose rows each have an `id`, with offsets, quotes or a case label.",
    )
    add_data(parser)
    parser.add_argument("--partial", action="store_true", help="Score only the ids that both files have.")
    parser.add_argument(
        "--json", action="store_true", help="Print the scores as one JSON object, in fractions."
    )


def run(arguments: argparse.Namespace) -> None:
    dataset = load_dataset(arguments.data)
    everything = select_split(dataset, arguments.split)
    examples = select_split(dataset.only(arguments.tasks), arguments.split)
    other_tasks = {example.id for example in everything} - {example.id for example in examples}
    predictions, unknown = read_predictions(arguments.predictions, examples, arguments.partial, other_tasks)
    missing = len(examples) - len(predictions)
    scores = score(examples, predictions, dataset.metric)
    if arguments.json:
        print(json.dumps({**scores, "missing": missing, "unknown": unknown, "data": dataset.provenance}))
        return
    print_scores(scores)
    if missing or unknown:
        print(f"Partial: {missing:,} rows have no prediction, and {unknown:,} predictions have an unknown id")
