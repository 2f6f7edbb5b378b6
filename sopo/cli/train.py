"""`sopo train` and `sopo sft`"""

import argparse
from pathlib import Path

from sopo.cli.options import Commands, add_command
from sopo.cli.tables import print_summary
from sopo.config import Config, settings
from sopo.config_files import load_config
from sopo.core.errors import InputError
from sopo.core.files import Row


def register(commands: Commands) -> None:
    summaries = {
        "train": "train a detector: the cold start, if the config has [sft], then RL",
        "sft": "run a config's cold start alone",
    }
    for name, summary in summaries.items():
        parser = add_command(commands, name, summary, run, settings_help())
        add_config(parser)
        add_run_options(parser)
        if name == "sft":
            parser.set_defaults(overrides={"train.steps": 0})
        else:
            add_engine(parser)


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", help="a TOML file, or the name of a shipped one")


def add_engine(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--engine", choices=("sopo", "openrlhf"), default="sopo", help="whose trainer runs RL; default: sopo"
    )


def add_run_options(parser: argparse.ArgumentParser, name: str = "CONFIG") -> None:
    parser.add_argument("--out", type=Path, metavar="DIR", help=f"default: runs/{name}; the same DIR resumes")
    parser.add_argument("--local_rank", help=argparse.SUPPRESS)  # from the DeepSpeed launcher
    parser.set_defaults(overrides={}, engine="sopo")


def settings_help(kind: type[Config] = Config) -> str:
    """A recipe's help leaves out the settings of `sopo train`."""
    shared = [] if kind is Config else list(settings())
    own = (each for each in settings(kind) if each not in shared)
    lines = "\n".join(f"  --{key} ({default!r})\n        {text}" for key, default, text in own)
    return "settings, which override the config (defaults in brackets):\n" + lines.replace("%", "%%")


def read_overrides(words: list[str], kind: type[Config] = Config) -> dict[str, str]:
    """`--section.key VALUE` and `--section.key=VALUE`; a switch alone means true."""
    switches = {key for key, default, _ in settings(kind) if isinstance(default, bool)}
    overrides, rest = {}, list(words)
    while rest:
        flag, equals, value = rest.pop(0).partition("=")
        key = flag.removeprefix("--").replace("-", "_")
        if not flag.startswith("--"):
            raise InputError(
                f"unexpected argument {flag}; settings come after CONFIG, as --section.key VALUE"
            )
        if not equals and rest and not rest[0].startswith("--"):
            value = rest.pop(0)
        elif not equals and key in switches:
            value = "true"
        elif not equals:
            raise InputError(f"{flag} needs a value")
        overrides[key] = value
    return overrides


def out_folder(arguments: argparse.Namespace) -> Path:
    return Path(arguments.out or Path("runs") / Path(arguments.config).stem)


def run_config(arguments: argparse.Namespace) -> tuple[Config, Path, Row | None]:
    config = load_config(arguments.config, arguments.overrides)
    out = out_folder(arguments)
    from sopo.training.pipeline import train

    summary = train(config, out, arguments.engine)
    if summary:
        print_summary(summary)
        print(f"Model: {out / 'model'}")
    return config, out, summary


def run(arguments: argparse.Namespace) -> None:
    run_config(arguments)
