"""`sopo doctor`"""

import argparse

from sopo.cli.options import add_count
from sopo.cli.settings import add_config, add_engine, add_run_options, out_folder, take_settings
from sopo.config_files import load_config
from sopo.core.errors import SopoError


def define(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=run)
    take_settings(parser)
    add_config(parser)
    add_run_options(parser)
    add_engine(parser)
    add_count(
        parser.add_argument, "--gpus", "The GPUs that will train, on all nodes. The default is this node's."
    )
    parser.add_argument(
        "--estimates",
        action="store_true",
        help="Only estimate disk, memory, FLOPs and hours. For Qwen3-4B, this downloads nothing.",
    )


def run(arguments: argparse.Namespace) -> None:
    config = load_config(arguments.config, arguments.overrides)
    from sopo.training.checks.doctor import Doctor, Finding

    failed: list[Finding] = []
    doctor = Doctor(config, out_folder(arguments), arguments.engine, arguments.gpus, arguments.estimates)
    for finding in doctor.examine():
        repeated = [earlier.topic for earlier in failed if earlier.text == finding.text]
        text = f"see {repeated[0]}" if repeated else finding.text
        print(f"{'FAIL' if finding.exit_code else 'ok':<6}{finding.topic:<10}{text}", flush=True)
        if finding.exit_code:
            failed.append(finding)
    if failed:
        error = SopoError(f"not ready to train: {', '.join(finding.topic for finding in failed)}")
        error.exit_code = max(finding.exit_code for finding in failed)
        raise error
