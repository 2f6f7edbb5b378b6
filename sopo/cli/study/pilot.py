"""`sopo pilot`"""

import argparse
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path

from sopo.cli.options import positive
from sopo.cli.printing import show_result
from sopo.cli.settings import add_config, add_run_options, take_settings
from sopo.config_files import load_config


def define(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=run)
    take_settings(parser)
    add_config(parser)
    add_run_options(parser, "CONFIG-pilot")
    meaning = "The time for the whole pilot, with its cold start. Raise it to go on. The default is 60."
    parser.add_argument("--minutes", type=positive, default=60.0, metavar="N", help=meaning)
    parser.add_argument(
        "--json", action="store_true", help="Print one JSON object, with fractions for scores."
    )


def run(arguments: argparse.Namespace) -> None:
    started = time.monotonic()
    config = load_config(arguments.config, arguments.overrides)
    out = arguments.out or Path("runs") / f"{Path(arguments.config).stem}-pilot"
    with redirect_stdout(sys.stderr):  # DeepSpeed logs to standard output, which is for the result alone
        from sopo.experiments.pilot.pilot import run_pilot

        finding = run_pilot(config, out, arguments.minutes, started)
    if finding is None:
        return
    show_result(finding.to_row(), finding.tables(), arguments.json)
    if not arguments.json:
        print(f"\n{finding.text()}\nFor curves and dialogues: sopo report {out}")
