"""`sopo export`"""

import argparse
from pathlib import Path

from sopo.config import DEFAULT_DETECTOR
from sopo.core.console import working
from sopo.models.export import export_tagger


def define(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=run)
    parser.add_argument(
        "model",
        nargs="?",
        default=DEFAULT_DETECTOR,
        help="A tagger's folder or Hugging Face id, or a saved detector. The default is SOPO's own.",
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="The new folder.")
    parser.add_argument(
        "--precision",
        choices=("auto", "fp32"),
        default="auto",
        help="By default a reader gets 8-bit weights, which are faster on a CPU. A GPU needs fp32.",
    )


def run(arguments: argparse.Namespace) -> None:
    with working("exporting"):
        export_tagger(arguments.model, arguments.out, is_exact=arguments.precision == "fp32")
    print(f"Wrote {arguments.out}; give it to `sopo detect` or `sopo serve` as --model")
