"""`sopo selftest`"""

import argparse
import json
import shutil
from pathlib import Path
from tempfile import mkdtemp

from sopo.core.console import printable
from sopo.core.errors import SopoError
from sopo.selftest.suite import CHECKS, run_checks
from sopo.training.checks.speeds import Speeds

_MARKS = {"ok": "ok", "failed": "FAIL", "left out": "left out"}


def define(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=run)
    some = f"Run only these checks, out of {', '.join(CHECKS)}."
    parser.add_argument("--checks", nargs="+", choices=CHECKS, default=CHECKS, metavar="NAME", help=some)
    parser.add_argument("--json", action="store_true", help="Print the results as JSON.")


def run(arguments: argparse.Namespace) -> None:
    import torch

    folder, results = Path(mkdtemp(prefix="sopo-selftest-")), []
    try:
        for result in run_checks(arguments.checks, folder, torch.cuda.device_count()):
            results.append(result)
            if "speeds" in result["figures"]:
                Speeds(**result["figures"]["speeds"]).save()
            if not arguments.json:
                line = f"{_MARKS[result['status']]:<10}{result['check']:<11}{result['text']}"
                print(printable(line), flush=True)
    finally:
        failed = [result["check"] for result in results if result["status"] == "failed"]
        if not failed:
            shutil.rmtree(folder)
    if arguments.json:
        print(json.dumps({"passed": not failed, "checks": results}, indent=2))
    if failed:
        raise SopoError(f"the self-test failed: {', '.join(failed)}. The logs are in {folder}")
