"""The commands, by job. Only the module of the one that is called is imported."""

import argparse
from pkgutil import resolve_name

# Each names the function that defines its flags and what it runs.
_JOBS = {
    "train": {
        "demo": ("training.demo:define", "train a small detector on generated data, in minutes on a CPU"),
        "train": ("training.train:define", "train a detector: the cold start, if there is one, then RL"),
        "sft": ("training.train:define_sft", "run a config's cold start alone"),
        "coldstart": (
            "training.coldstart:define",
            "have the teacher write the cold start's dialogues",
        ),
        "prepare": ("training.prepare:define", "check a data source, and write its parts as labelled JSONL"),
        "doctor": ("training.doctor:define", "check a config's data, servers, disk and memory"),
        "selftest": ("training.selftest:define", "check that training is right here, with no download"),
        "selfplay": ("training.recipes:define_selfplay", "train against a model that plants hallucinations"),
        "btprop": ("training.recipes:define_btprop", "score claims with belief trees, or train the trees"),
        "generator": ("training.generator:define", "train a generator to hallucinate less, and audit it"),
    },
    "check": {
        "detect": ("checking.detect:define", "find the unsupported spans in a file of responses"),
        "serve": ("checking.serve:define", "serve a detector over HTTP, with a page to try it"),
        "eval": ("checking.evaluate:define", "run a detector for one turn with no teacher, and score it"),
        "score": ("checking.score:define", "score any detector's predictions"),
    },
    "study": {
        "pilot": ("study.pilot:define", "find out in a set time whether a teacher's hints help on a task"),
        "ablate": ("study.ablate:define", "train variants x seeds, and compare them"),
        "screen": ("study.screen:define", "replay a run's failed first turns under each teacher prompt"),
        "compare": ("study.compare:define", "compare systems with the first, by a paired bootstrap"),
        "report": ("study.compare:define_report", "write curves, scores and dialogues as one HTML file"),
        "audit": ("study.audit:define", "check a run's rewards for clustered errors and for hacking"),
        "factuality": ("study.factuality:define", "compare generators' factuality with a base model's"),
        "bench": ("study.bench:define", "time a training step against TRL's GRPOTrainer"),
    },
}
_COMMANDS = {name: command for commands in _JOBS.values() for name, command in commands.items()}


def parse(words: list[str]) -> argparse.Namespace:
    name = _choose(words[:1])
    function, summary = _COMMANDS[name]
    parser = _parser(f"sopo {name}", summary)
    resolve_name(f"sopo.cli.{function}")(parser)
    arguments, extra = parser.parse_known_args(words[1:])
    if "overrides" in arguments:
        from sopo.cli.settings import read_overrides

        arguments.overrides |= read_overrides(extra, arguments.config_kind)
    elif extra:
        parser.error(f"unrecognized arguments: {' '.join(extra)}")
    return arguments


def _choose(words: list[str]) -> str:
    parser = _parser("sopo", "train, evaluate and run hallucination span detectors")
    parser.add_argument("command", choices=_COMMANDS, metavar="COMMAND", help="each has its own --help")
    if words == ["--version"]:  # finding it takes a moment, which no other command should wait for
        from importlib.metadata import version

        parser.add_argument("--version", action="version", version=f"sopo {version('sopo')}")
    parser.epilog = "\n".join(
        f"{job}:\n" + "".join(f"  {name:<12}{summary}\n" for name, (_, summary) in commands.items())
        for job, commands in _JOBS.items()
    )
    return str(parser.parse_args(words).command)


def _parser(name: str, summary: str) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        name,
        description=f"{summary[0].upper()}{summary[1:]}.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
