"""`sopo demo`"""

import argparse
from pathlib import Path
from textwrap import indent

from sopo.cli.settings import add_run_options, take_settings
from sopo.cli.training.train import run_config
from sopo.core.console import say, working
from sopo.core.example import Example
from sopo.core.files import shipped
from sopo.rl.trajectory import Ending, Trajectory
from sopo.training.run.folder import RunFolder


def define(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=run)
    take_settings(parser)
    add_run_options(parser, "demo")
    parser.set_defaults(config=str(shipped("configs") / "demo-verdicts.toml"), out=Path("runs/demo"))


def run(arguments: argparse.Namespace) -> None:
    say("Loading torch and the model, which is downloaded on the first run")
    with working("demo"):
        _train_and_report(arguments)


def _train_and_report(arguments: argparse.Namespace) -> None:
    config, out, summary = run_config(arguments)
    if summary:
        print(_correction(out, summary["steps"]))
        print(
            f"\nThis is a miniature: {config.student.model} on generated data, with a short cold start.\n"
            "It shows that the training works. It says nothing about real text, or about SOPO against GRPO."
        )
        from sopo.experiments.report.page import write_report
        from sopo.experiments.systems import find_systems

        write_report(find_systems([f"demo={out}"]), out / "report.html")
        print(f"Curves, scores and dialogues: {out / 'report.html'}")


def _correction(out: Path, steps: int) -> str:
    """Describes the latest episode in which one hint led the student to the right spans."""
    for step in range(steps, 0, -1):
        for group in RunFolder(out).read_rollouts(step):
            for episode in group.trajectories:
                if episode.ending is Ending.SOLVED and len(episode.turns) == 2 and group.example.spans:
                    transcript = _transcript(group.example, episode)
                    return f"\nA hint that led to a correction, from step {step}:\n{transcript}"
    return "\nIn this run no hint led straight to a correction."


def _transcript(example: Example, episode: Trajectory) -> str:
    lines = [("context", example.context), ("response", example.response)]
    for turn in episode.turns:
        lines.append(("student", f"{turn.text}   (F1 {turn.score:.2f})"))
        if turn.feedback and turn.feedback.text:
            lines.append(("teacher", turn.feedback.text))
    return "\n".join(f"  {name:<10}{indent(text, ' ' * 12).lstrip()}" for name, text in lines)
