"""The table of `sopo` commands.

Each command is a function that adds its flags to a parser, and sets `run` to the function that does the work.
It imports its own module when it is called, so `sopo --help` and the light commands never wait for torch.
"""

import argparse
from argparse import ArgumentParser
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

Job = Literal["train", "check", "study"]
Define = Callable[[ArgumentParser], None]


@dataclass(frozen=True)
class Command:
    job: Job  # the heading under which `sopo --help` lists it
    name: str
    summary: str
    define: Define

    def parser(self) -> ArgumentParser:
        """Returns a parser with all of this command's flags."""
        parser = _new_parser(f"sopo {self.name}", self.summary)
        self.define(parser)
        return parser


COMMANDS: dict[str, Command] = {}


def command(job: Job, name: str, summary: str) -> Callable[[Define], Define]:
    """Adds the decorated function to `COMMANDS`."""

    def register(define: Define) -> Define:
        COMMANDS[name] = Command(job, name, summary, define)
        return define

    return register


@command("train", "demo", "Train a small detector on generated data, in minutes on a CPU.")
def _demo(parser: ArgumentParser) -> None:
    from sopo.cli.training.demo import define

    define(parser)


@command("train", "train", "Train a detector: first the cold start, if the config has one, and then RL.")
def _train(parser: ArgumentParser) -> None:
    from sopo.cli.training.train import define

    define(parser)


@command("train", "sft", "Run only the cold start of a config.")
def _sft(parser: ArgumentParser) -> None:
    from sopo.cli.training.train import define_sft

    define_sft(parser)


@command("train", "coldstart", "Have the teacher write the dialogues for the cold start.")
def _coldstart(parser: ArgumentParser) -> None:
    from sopo.cli.training.coldstart import define

    define(parser)


@command("train", "prepare", "Check a data source, and write its parts as labelled JSONL.")
def _prepare(parser: ArgumentParser) -> None:
    from sopo.cli.training.prepare import define

    define(parser)


@command("train", "doctor", "Check a config's data, servers, disk and memory before a run.")
def _doctor(parser: ArgumentParser) -> None:
    from sopo.cli.training.doctor import define

    define(parser)


@command("train", "selftest", "Check that training is correct on this machine, with no download.")
def _selftest(parser: ArgumentParser) -> None:
    from sopo.cli.training.selftest import define

    define(parser)


@command("train", "selfplay", "Train a detector against a model that plants hallucinations.")
def _selfplay(parser: ArgumentParser) -> None:
    from sopo.cli.training.recipes import define_selfplay

    define_selfplay(parser)


@command("train", "btprop", "Score claims with belief trees, or train the model that grows them.")
def _btprop(parser: ArgumentParser) -> None:
    from sopo.cli.training.recipes import define_btprop

    define_btprop(parser)


@command("train", "generator", "Train a generator to hallucinate less, and audit the result.")
def _generator(parser: ArgumentParser) -> None:
    from sopo.cli.training.generator import define

    define(parser)


@command("check", "detect", "Find the unsupported spans in a file of responses.")
def _detect(parser: ArgumentParser) -> None:
    from sopo.cli.checking.detect import define

    define(parser)


@command("check", "serve", "Serve a detector over HTTP, with a page on which to try it.")
def _serve(parser: ArgumentParser) -> None:
    from sopo.cli.checking.serve import define

    define(parser)


@command("check", "export", "Write a tagger as an ONNX folder, which runs without torch.")
def _export(parser: ArgumentParser) -> None:
    from sopo.cli.checking.export import define

    define(parser)


@command("check", "eval", "Run a detector for one turn with no teacher, and score it.")
def _eval(parser: ArgumentParser) -> None:
    from sopo.cli.checking.evaluate import define

    define(parser)


@command("check", "score", "Score a file of any detector's predictions.")
def _score(parser: ArgumentParser) -> None:
    from sopo.cli.checking.score import define

    define(parser)


@command("study", "pilot", "Find out, within a set time, whether a teacher's hints help on a task.")
def _pilot(parser: ArgumentParser) -> None:
    from sopo.cli.study.pilot import define

    define(parser)


@command("study", "ablate", "Train every variant of a sweep with every seed, and compare the variants.")
def _ablate(parser: ArgumentParser) -> None:
    from sopo.cli.study.ablate import define

    define(parser)


@command("study", "screen", "Replay a run's failed first turns under each teacher prompt.")
def _screen(parser: ArgumentParser) -> None:
    from sopo.cli.study.screen import define

    define(parser)


@command("study", "compare", "Compare systems with the first one, by a paired bootstrap.")
def _compare(parser: ArgumentParser) -> None:
    from sopo.cli.study.compare import define

    define(parser)


@command("study", "report", "Write the curves, scores and dialogues of runs as one HTML file.")
def _report(parser: ArgumentParser) -> None:
    from sopo.cli.study.compare import define_report

    define_report(parser)


@command("study", "audit", "Check a run's rewards for clustered errors and for reward hacking.")
def _audit(parser: ArgumentParser) -> None:
    from sopo.cli.study.audit import define

    define(parser)


@command("study", "factuality", "Compare the factuality of generators with that of a base model.")
def _factuality(parser: ArgumentParser) -> None:
    from sopo.cli.study.factuality import define

    define(parser)


@command("study", "bench", "Time a training step against TRL's GRPOTrainer.")
def _bench(parser: ArgumentParser) -> None:
    from sopo.cli.study.bench import define

    define(parser)


def parse(words: list[str]) -> argparse.Namespace:
    """Parses a command line, whose first word names the command."""
    parser = _choose_command(words[:1]).parser()
    arguments, unknown_words = parser.parse_known_args(words[1:])
    if "overrides" in arguments:  # the command takes any setting as a flag, such as --train.steps 3
        from sopo.cli.settings import read_overrides

        arguments.overrides |= read_overrides(unknown_words, arguments.config_kind)
    elif unknown_words:
        parser.error(f"unrecognized arguments: {' '.join(unknown_words)}")
    return arguments


def _choose_command(words: list[str]) -> Command:
    """Returns the command that `words` names. For --help, --version or a mistake, it prints and exits."""
    parser = _new_parser("sopo", "Train, evaluate and run hallucination span detectors.")
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="Each has its own --help.")
    parser.epilog = _list_commands()
    if words == ["--version"]:  # finding it takes a moment, which no other command should wait for
        from importlib.metadata import version

        parser.add_argument("--version", action="version", version=f"sopo {version('sopo')}")
    return COMMANDS[parser.parse_args(words).command]


def _list_commands() -> str:
    lines_by_job: dict[Job, str] = {}
    for each in COMMANDS.values():
        lines_by_job.setdefault(each.job, f"{each.job}:\n")
        lines_by_job[each.job] += f"  {each.name:<12}{each.summary}\n"
    return "\n".join(lines_by_job.values())


def _new_parser(name: str, summary: str) -> ArgumentParser:
    return ArgumentParser(
        name, description=summary, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
