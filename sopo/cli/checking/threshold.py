"""`sopo detect --false-alarms` sets a threshold from rows that are known to be good, and saves it."""

import argparse
from dataclasses import asdict
from pathlib import Path

from sopo.core.errors import InputError
from sopo.detect.checker import Checker
from sopo.detect.logs import Logs
from sopo.detect.rates.threshold import GoodRows, Threshold
from sopo.models.saved import save_detector


def add_threshold_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("setting a threshold, when FILE holds only good responses").add_argument
    add(
        "--false-alarms",
        type=_rate,
        metavar="RATE",
        help="Find the lowest threshold that, with 95%% confidence, flags at most this share of good rows.",
    )
    add(
        "--save-detector",
        type=Path,
        metavar="FILE.json",
        help="Save the model's name with that threshold in this file, which --model then takes.",
    )


def gather_good_rows(arguments: argparse.Namespace, logs: Logs, checker: Checker) -> GoodRows | None:
    """Returns what gathers the rows' scores, or None if no threshold is to be set."""
    if arguments.false_alarms is None:
        return None
    if checker.writes and checker.options.samples == 1 and checker.settings[0]["temperature"]:
        raise InputError(
            "One answer that is drawn at a temperature has no threshold. "
            "Pass --temperature 0, or let several answers vote with --samples."
        )
    return GoodRows(arguments.false_alarms, most_rows=len(logs))


def save_threshold(good_rows: GoodRows, checker: Checker, path: Path) -> Threshold:
    threshold = good_rows.threshold()
    prompt = checker.settings[0].get("prompt", "")
    save_detector(path, checker.options, prompt, threshold.value, set_from=asdict(threshold))
    return threshold


def _rate(text: str) -> float:
    if not 0 < float(text) < 1:
        raise argparse.ArgumentTypeError("expected a share above 0 and below 1, such as 0.05 for 5%")
    return float(text)
