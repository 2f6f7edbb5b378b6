"""`sopo screen`"""

import argparse
from pathlib import Path

from sopo.cli.options import add_count, names
from sopo.cli.printing import show_tables
from sopo.cli.settings import take_settings
from sopo.config_files import load_config
from sopo.core.errors import InputError
from sopo.core.files import lock_folder, shipped
from sopo.core.table import export
from sopo.teacher.llm import styles_in, teacher_prompt


def define(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=run)
    take_settings(parser)
    add = parser.add_argument
    add("folder", type=Path, metavar="RUN", help="The run whose failed first turns are replayed.")
    add(
        "--styles",
        type=names,
        help="The teacher styles to try, as names, prompt files or folders, separated by commas. "
        "The default is every shipped style.",
    )
    add_count(add, "--limit", "The most failed first turns that are replayed.", 256)
    add("--model", help="The student that tries again. The default is the one that RL began with.")
    add(
        "--out",
        type=Path,
        metavar="DIR",
        help="The folder for the results, by default RUN/screen. Teacher calls stored there are reused.",
    )


def run(arguments: argparse.Namespace) -> None:
    from sopo.experiments.screen import run_screen
    from sopo.training.run.folder import RunFolder

    folder = RunFolder(arguments.folder)
    folder.read_config()  # refuses a folder that is not a detector's run
    config = load_config(str(folder.path / "config.toml"), arguments.overrides)
    if config.teacher.backend == "rule" and arguments.styles:
        raise InputError("prompts need a chat model; pass --teacher.backend and --teacher.model")
    styles: dict[str, str] = {}
    for item in arguments.styles or [path.stem for path in sorted(shipped("teacher").glob("*.txt"))]:
        found = styles_in(Path(item)) if Path(item).is_dir() else {Path(item).stem: item}
        if repeated := found.keys() & {*styles, "rule", "try-again", "calls"}:
            raise InputError(f"the name {min(repeated)} is taken; rename that prompt file")
        styles |= found
    for style in styles.values():
        teacher_prompt(style)
    out = arguments.out or folder.path / "screen"
    with lock_folder(out):
        table = run_screen(folder, config, styles, arguments.model, arguments.limit, out)
        export([table], out)
    show_tables([table])
    print(f"Every hint and second turn: {out}")
