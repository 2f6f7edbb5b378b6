"""The flags of the commands that read a config: each of its typed settings is one."""

import argparse
from pathlib import Path

from sopo.config import Config, settings
from sopo.core.errors import InputError


def take_settings(parser: argparse.ArgumentParser, kind: type[Config] = Config, listed: bool = False) -> None:
    """Lets a command take every setting of `kind` as a flag. With `listed`, its help lists them."""
    parser.set_defaults(overrides={}, config_kind=kind)
    paragraphs = []
    if listed:
        paragraphs.append(_settings_help(kind))
    if not listed or kind is not Config:
        paragraphs.append("It takes the settings of `sopo train` too.")
    parser.epilog = "\n\n".join(paragraphs)


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", help="The settings, as a TOML file or the name of a shipped one.")


def add_engine(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--engine",
        choices=("sopo", "openrlhf"),
        default="sopo",
        help="The trainer that runs RL. The default is sopo.",
    )


def add_run_options(parser: argparse.ArgumentParser, name: str = "CONFIG") -> None:
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help=f"The run's folder, by default runs/{name}. Give the same folder again to resume.",
    )
    parser.add_argument("--local_rank", help=argparse.SUPPRESS)  # from the DeepSpeed launcher
    parser.set_defaults(engine="sopo")


def add_recipe_options(parser: argparse.ArgumentParser, kind: type[Config]) -> None:
    """Adds what every recipe's command takes: its config, its settings as flags, and its folder."""
    take_settings(parser, kind, listed=True)
    add_config(parser)
    add_run_options(parser)


def _settings_help(kind: type[Config]) -> str:
    """Lists the settings for --help. A recipe's list leaves out those of `sopo train`."""
    shared = [] if kind is Config else list(settings())
    own = (each for each in settings(kind) if each not in shared)
    lines = "\n".join(f"  --{key} ({default!r})\n        {text}" for key, default, text in own)
    return "settings, which override the config (defaults in brackets):\n" + lines.replace("%", "%%")


def read_overrides(words: list[str], kind: type[Config] = Config) -> dict[str, str]:
    """Reads flags such as `--section.key VALUE` and `--section.key=VALUE`. A switch alone means true."""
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
