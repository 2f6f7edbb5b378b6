"""Rewrites the tables of settings and flags at the end of docs/reference.md. `make reference` runs it."""

import argparse
import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

from sopo.cli.commands import COMMANDS
from sopo.config import Config, settings
from sopo.training.run.folder import ADJUSTABLE

PAGE = Path(__file__).with_name("reference.md")
MARKER = "<!-- `make reference` writes everything below this line from the code. -->\n"


def current_page() -> str:
    """Returns the page's written part, followed by tables that match the code."""
    written = PAGE.read_text("utf-8").partition(MARKER)[0]
    parsers = {name: command.parser() for name, command in COMMANDS.items()}
    blocks = [*_settings(parsers), *_adjustable_settings(), *_commands(parsers)]
    return written + MARKER + "\n" + "\n\n".join(blocks) + "\n"


def _settings(parsers: dict[str, argparse.ArgumentParser]) -> Iterator[str]:
    yield "## Settings"
    yield "In a config, `train.steps` is `steps` under `[train]`. As a flag, it is `--train.steps`."
    shared = list(settings())
    for section, rows in groupby(shared, key=lambda row: row[0].rpartition(".")[0]):
        yield f"### Section {section}" if section else "### Outside any section"
        yield _settings_table(rows)
    for name, parser in parsers.items():
        kind = parser.get_default("config_kind") or Config
        if own := [row for row in settings(kind) if row not in shared]:
            yield f"### Further settings of sopo {name}"
            yield _settings_table(own)


def _settings_table(rows: Iterable[tuple[str, object, str]]) -> str:
    cells = [(f"`{name}`", f"`{json.dumps(default)}`", meaning) for name, default, meaning in rows]
    return _table(("Setting", "Default", "Meaning"), cells)


def _adjustable_settings() -> Iterator[str]:
    yield "## Settings that may change on resuming"
    yield (
        "A setting that names a file may name another path, but the file's content must stay the same. "
        "A `*` stands for every setting of its section."
    )
    yield "\n".join(f"- `{name}`" for name in sorted(ADJUSTABLE))


def _commands(parsers: dict[str, argparse.ArgumentParser]) -> Iterator[str]:
    yield "## Commands"
    for name, parser in parsers.items():
        yield f"### sopo {name}"
        takes_settings = parser.get_default("config_kind") is not None
        yield COMMANDS[name].summary + (" It also takes [settings](#settings)." if takes_settings else "")
        # argparse's own help is laid out differently on each Python version and terminal width.
        actions = [action for action in parser._actions if _is_listed(action)]
        yield _table(("Argument", "Meaning"), [(_usage(action), _meaning(action)) for action in actions])


def _is_listed(action: argparse.Action) -> bool:
    return action.dest != "help" and action.help != argparse.SUPPRESS


def _usage(action: argparse.Action) -> str:
    """Returns how an argument is typed, such as `--out DIR`."""
    words = list(action.option_strings[-1:])
    if isinstance(action.metavar, tuple):
        words += action.metavar
    elif action.metavar:
        words.append(action.metavar)
    elif action.choices:
        words.append("{" + ",".join(map(str, action.choices)) + "}")
    elif action.nargs != 0:
        words.append(action.dest.upper())
    if action.nargs in ("+", "*"):
        words.append("...")
    return f"`{' '.join(words)}`"


def _meaning(action: argparse.Action) -> str:
    return (action.help or "") % vars(action)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = []
    for row in [header, ["---"] * len(header), *rows]:
        cells = [" ".join(cell.split()).replace("|", r"\|") for cell in row]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(current_page(), "utf-8")
