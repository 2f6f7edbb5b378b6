"""`sopo selftest`"""

import argparse
import json
import shutil
from pathlib import Path
from tempfile import mkdtemp

from sopo.core.console import printable
from sopo.core.errors import SopoError
from sopo.core.files import append_jsonl
from sopo.selftest.suite import CHECKS, GROUPS, run_checks
from sopo.training.checks.speeds import Speeds

_MARKS = {"ok": "ok", "failed": "FAIL", "left out": "left out"}


def define(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=run)
    groups = "; ".join(f"{group} has {', '.join(names)}" for group, names in GROUPS.items())
    parser.add_argument(
        "--checks",
        nargs="+",
        choices=[*GROUPS, *CHECKS],
        default=CHECKS,
        metavar="NAME",
        help=f"Run only these checks or groups of checks: {groups}.",
    )
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FILE",
        help="Add each check's result to this JSONL file as soon as it ends.",
    )
    parser.add_argument("--json", action="store_true", help="Print the results as JSON.")


def run(arguments: argparse.Namespace) -> None:
    import torch

    if arguments.out:  # A file that cannot be written should show before the first check.
        arguments.out.parent.mkdir(parents=True, exist_ok=True)
        arguments.out.open("a").close()
    wanted = [check for name in arguments.checks for check in GROUPS.get(name, [name])]
    folder, results = Path(mkdtemp(prefix="sopo-selftest-")), []
    try:
        for result in run_checks(wanted, folder, torch.cuda.device_count()):
            results.append(result)
            if arguments.out:
                append_jsonl(arguments.out, dict(result))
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
