"""`sopo prepare`"""

import argparse
from pathlib import Path

from sopo.cli.options import DATA_HELP
from sopo.config import DataConfig
from sopo.core.errors import InputError
from sopo.core.files import write_jsonl
from sopo.data.labelled import labelled_row
from sopo.data.sources import load_dataset


def define(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=run)
    parser.add_argument("source", metavar="SOURCE", help=DATA_HELP)
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="The folder for the parts. Without it, only their sizes are printed.",
    )


def run(arguments: argparse.Namespace) -> None:
    parts = vars(load_dataset(arguments.source).parts(DataConfig().validation_share))
    paths = {name: arguments.out / f"{name}.jsonl" for name in parts} if arguments.out else {}
    if taken := [path for path in paths.values() if path.exists()]:
        raise InputError(f"{taken[0]} exists; choose another --out")
    # A row that cannot be written is refused here, before any file is.
    rows = {name: list(map(labelled_row, parts[name])) for name in paths}
    for name, examples in parts.items():
        sources = len({example.source_id for example in examples})
        print(f"{name:<12}{len(examples):>8,} rows{sources:>8,} sources")
        if paths:
            write_jsonl(paths[name], rows[name])
