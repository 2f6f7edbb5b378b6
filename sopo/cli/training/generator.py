"""`sopo generator`"""

import argparse
from pathlib import Path

from sopo.cli.settings import add_recipe_options, out_folder
from sopo.cli.study.factuality import report
from sopo.config_files import RECIPES, find_toml, read_config
from sopo.recipes.factuality.training.config import FactualityConfig


def define(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=run)
    add_recipe_options(parser, FactualityConfig)


def run(arguments: argparse.Namespace) -> None:
    file, out = find_toml(arguments.config, Path(), among=RECIPES), out_folder(arguments)
    config = read_config(FactualityConfig, file, arguments.overrides)
    from sopo.recipes.factuality.training.sweep import train_and_audit  # This loads torch.

    if audit := train_and_audit(config, out):
        print("Models:", *(out / family.name / "model" for family in config.families))
        report(audit.summary, audit.failures, audit.folder)
