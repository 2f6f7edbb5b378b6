"""`sopo coldstart`"""

import argparse
from pathlib import Path

from sopo.cli.options import add_count, share
from sopo.cli.settings import add_config, take_settings
from sopo.config_files import load_config
from sopo.core.concurrency import run_async
from sopo.core.errors import InputError, SopoError
from sopo.core.files import lock_folder, write_jsonl
from sopo.core.outage import Breaker
from sopo.core.prompts import student_prompt
from sopo.core.signals import deferred_signals
from sopo.data.dataset import fixed_sample
from sopo.data.sources import load_parts
from sopo.models.opening import open_chat


def define(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=run)
    take_settings(parser)
    add_config(parser)
    add = parser.add_argument
    add(
        "--out",
        type=Path,
        default=Path("runs/coldstart"),
        metavar="DIR",
        help="The folder for the dialogues and the stored replies. The default is runs/coldstart.",
    )
    add_count(add, "--candidates", "The number of answers that are written for each example.", 4)
    add(
        "--min-f1",
        type=share,
        metavar="F1",
        help="An answer is kept only if its F1 reaches this. The default is rollout.success_f1.",
    )
    add(
        "--revise-share",
        type=share,
        default=0.0,
        metavar="SHARE",
        help="For this share of the rows that got a wrong answer, also write a dialogue in which a hint "
        "leads to a better one.",
    )
    add(
        "--distill",
        action="store_true",
        help="Show the model the gold spans of the RL rows, and have it write reasoning that leads to "
        "them. This is the data for the distillation baseline.",
    )
    add("--skip-failed", action="store_true", help="Write the dialogues even if some calls failed.")
    add_count(add, "--limit", "Use only a fixed sample of this many rows.", 0)


def run(arguments: argparse.Namespace) -> None:
    config = load_config(arguments.config, arguments.overrides)
    settings = config.teacher
    if settings.backend == "rule":
        raise InputError("the writer is a chat model; pass --teacher.backend and --teacher.model")
    if not config.student.form.writes_text:
        raise InputError(
            f"{config.student.answer} are learnt from the gold labels, and need no written cold start"
        )
    if arguments.distill and arguments.revise_share:
        raise InputError("--distill writes one turn, so it takes no --revise-share")
    parts = load_parts(config.data)
    if not (examples := fixed_sample(parts.rl if arguments.distill else parts.coldstart, arguments.limit)):
        raise InputError(f"{config.data.source} has no training rows to write about")
    from sopo.training.supervised.writer import Writer, check_balance
    from sopo.training.teachers import guarded_teacher, teacher_spec

    path = arguments.out / ("distill.jsonl" if arguments.distill else "dialogues.jsonl")
    with lock_folder(arguments.out), deferred_signals():
        spec = teacher_spec(settings, config.student, config.sampler, arguments.out / "calls.jsonl")
        assert spec.cache
        chat = open_chat(spec)
        writer = Writer(
            chat=chat,
            teacher=guarded_teacher(chat, settings),
            prompt=student_prompt(config.student.prompt),
            model=settings.model,
            seed=config.seed,
            candidates=arguments.candidates,
            min_f1=config.rollout.success_f1 if arguments.min_f1 is None else arguments.min_f1,
            revise_share=arguments.revise_share,
            breaker=Breaker("the writer", settings.max_failures),
            distill=arguments.distill,
        )
        rows = run_async(writer.write_all(examples))
        outcomes = ", ".join(f"{count:,} {name}" for name, count in writer.counts.most_common())
        print(f"{len(examples):,} examples: {outcomes}. New calls: {spec.cache.new_calls:,}")
        if writer.counts["failed"] and not arguments.skip_failed:
            raise SopoError(
                f"calls failed for {writer.counts['failed']:,} examples. The same command tries them again, "
                "and --skip-failed goes on without them"
            )
        if not rows:
            raise SopoError(f"no answer was good enough; the replies are in {arguments.out / 'calls.jsonl'}")
        check_balance(examples, rows)
        write_jsonl(path, rows)
    print(f"{len(rows):,} dialogues, written by {settings.model}. Train on them with --sft.dialogues {path}")
