"""The stages of self-play. Each detector's is an ordinary run, and each generator's a run of its task."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from sopo.config import Config
from sopo.core.chat import user
from sopo.core.console import say
from sopo.core.errors import InputError, SopoError
from sopo.core.example import Example
from sopo.core.files import FORMAT_VERSION, Row, read_jsonl, write_jsonl
from sopo.core.prompts import Prompt, student_prompt
from sopo.core.seeds import derive_seed, digest
from sopo.data.labelled import read_labelled
from sopo.engines.loading import load_renderer
from sopo.engines.ranks import join_ranks
from sopo.models.quotes import QuotePredictor
from sopo.recipes.config import SelfPlayConfig
from sopo.recipes.folder import free_memory, recipe_folder, train_stage
from sopo.recipes.frozen import for_each, frozen_chat
from sopo.recipes.judge import Judge
from sopo.recipes.selfplay.results import describe, record_round
from sopo.recipes.selfplay.rows import Pools, cycle, mix, read_pools, scoring_rows, stored
from sopo.recipes.selfplay.swaps import swap_dialogues
from sopo.recipes.selfplay.task import PlantTask, wrap
from sopo.training.checks.preflight import LengthFilter, check_packages, check_room
from sopo.training.checks.servers import check_servers
from sopo.training.detector_job import train
from sopo.training.run.identity import identity_of
from sopo.training.supervised.dialogues import gold_dialogues
from sopo.training.task_job import run_task
from sopo.training.teachers import check_teacher

_ADJUSTABLE = ("selfplay.rounds", "selfplay.control", "selfplay.faithful", "generator.prompt")
_SWAPS_A_STEP = 8


def selfplay(config: SelfPlayConfig, out: Path) -> list[Row] | None:
    """Returns each round's figures on the first rank."""
    game = Game(config, out.resolve())  # stages keep paths, which must not depend on how `out` is spelt
    data = {"rows": digest(asdict(game.pools))}
    identity = identity_of(config, data) | {"task": "self-play", "generator prompt": game.request.text}
    with recipe_folder(out, config, identity, _ADJUSTABLE):
        game.judge.keep_verdicts(out)
        figures = game.play()
    return figures if game.ranks.rank == 0 else None


class Game:
    def __init__(self, config: SelfPlayConfig, out: Path) -> None:
        """Checks all that it can before any stage runs."""
        self.config, self.out, self.ranks = config, out, join_ranks()
        self.request = Prompt.find(config.generator.prompt, "configs/recipes/selfplay")
        self.prompt = student_prompt(config.student.prompt)
        self.base_generator = config.generator.model or config.student.model
        check_packages(config)
        self.pools = self._usable(read_pools(config))
        self.ranks.first(lambda: check_teacher(config))
        self.ranks.first(lambda: check_servers(config))
        self.judge = Judge(config.entailment)

    def play(self) -> list[Row]:
        generator, detector, figures = self._first_generator(), self._first_detector(), list[Row]()
        control = detector
        for number in range(1, self.config.selfplay.rounds + 1):
            folder, seed = self.out / f"round-{number}", derive_seed(self.config.seed, number) % 2**31
            generator = train_stage(
                folder / "generator", partial(self._train_generator, generator, detector, seed)
            )
            self.ranks.first(partial(self._plant, generator, detector, seed, folder))
            planted = read_labelled(folder / "planted.jsonl").train
            detector = train_stage(
                folder / "detector", partial(self._train_detector, detector, planted, seed)
            )
            if self.config.selfplay.control:
                control = train_stage(folder / "control", partial(self._train_detector, control, None, seed))
            figures.append(self.ranks.first(partial(record_round, folder, number, self.pools.test)))
            say(describe(figures[-1]))
        return figures

    def _usable(self, pools: Pools) -> Pools:
        def fitting(config: Config, examples: list[Example], prompt: Prompt, origin: str) -> list[Example]:
            renderer = load_renderer(config.student.model, config.student.thinking)
            check_room(config, renderer.window)
            limit = LengthFilter(config, origin)
            kept = limit.fitting(examples, prompt.fill, renderer)[0]
            if limit.skipped:
                say(f"Skipping {len(limit.skipped):,} rows of {origin} that are too long")
            return kept

        config, source = self.config, self.config.data.source
        origin = config.selfplay.faithful or source
        faithful = fitting(
            self._generator_config(self.base_generator, 0), pools.faithful, self.request, origin
        )
        faithful = fitting(config, self._rewritable(faithful, origin), self.prompt, origin)
        labelled = fitting(config, pools.labelled, self.prompt, source)
        pools = replace(pools, faithful=faithful, labelled=labelled)
        lacking = {
            f"{origin}: no faithful responses are left": not pools.faithful,
            f"{source}: none of the labelled training rows has a span": not any(e.spans for e in labelled),
            f"{source}: no rows are left to score on": not pools.test,
            f"{source}: no rows are left for validation": config.eval.every and not pools.validation,
        }
        if fault := next((fault for fault, holds in lacking.items() if holds), None):
            raise InputError(fault)
        return pools

    def _rewritable(self, examples: list[Example], origin: str) -> list[Example]:
        tokenizer, most = load_renderer(self.base_generator).tokenizer, self.config.generator.max_tokens
        kept = [
            e for e in examples if len(tokenizer.encode(wrap(e.response), add_special_tokens=False)) < most
        ]
        if skipped := len(examples) - len(kept):
            say(f"Skipping {skipped:,} rows of {origin} whose response is longer than generator.max_tokens")
        return kept

    def _first_generator(self) -> str | Path:
        settings = self.config.generator

        def cold_start(folder: Path) -> None:
            swaps = [d.to_row() for d in swap_dialogues(self.pools.faithful, self.request, self.config.seed)]
            if not swaps:
                raise InputError(
                    "the faithful responses are too few to swap words; set generator.swap_steps to 0"
                )
            sft = {"steps": settings.swap_steps, "learning_rate": settings.swap_learning_rate}
            sft |= {"batch_size": _SWAPS_A_STEP, "epochs": 0, "revise_share": 0, "clean_share": 1}
            dialogues = {"dialogues": self._write(folder, "dialogues", swaps)}
            config = self._generator_config(self.base_generator, self.config.seed, sft | dialogues)
            run_task(config, self._task(self.config.student.model), [], folder)

        return (
            train_stage(self.out / "round-0" / "generator", cold_start)
            if settings.swap_steps
            else self.base_generator
        )

    def _first_detector(self) -> str | Path:
        config, labelled = self.config, self.pools.labelled

        def cold_start(folder: Path) -> None:
            assert config.sft
            # As dialogues, since a run's own cold start would take only a third of the labelled rows.
            dialogues = config.sft.dialogues or self._write(
                folder, "dialogues", [d.to_row() for _, d in gold_dialogues(config, labelled, self.prompt)]
            )
            rows = [*(stored(example, "train") for example in labelled), *scoring_rows(self.pools)]
            sft = {"dialogues": dialogues, "revise_share": 0, "clean_share": 1}
            self._run_detector(folder, rows, sft=sft, train={"steps": 0})

        return (
            train_stage(self.out / "round-0" / "detector", cold_start) if config.sft else config.student.model
        )

    def _train_generator(self, generator: str | Path, detector: str | Path, seed: int, folder: Path) -> None:
        run_task(self._generator_config(generator, seed), self._task(detector), self.pools.faithful, folder)

    def _train_detector(
        self, model: str | Path, planted: Sequence[Example] | None, seed: int, folder: Path
    ) -> None:
        rows = mix(self.config, self.pools, planted, seed)
        self._run_detector(folder, rows, seed=seed, sft=None, student={"model": str(model)})

    def _run_detector(self, folder: Path, rows: list[Row], **changes: Any) -> None:
        # The user's rows are known to fit, and a planted one that has outgrown the limit must stop nothing.
        data = {
            "source": self._write(folder, "data", rows),
            "tasks": (),
            "validation_share": 0,
            "overlong": "skip",
        }
        train(self.config.stage(data=data, eval={"split": "test", "base": True}, **changes), folder)

    def _plant(self, generator: Path, detector: str | Path, seed: int, folder: Path) -> None:
        """Has the trained generator rewrite responses, and keeps those that pass a gate."""
        if not (folder / "rewrites.jsonl").exists():
            write_jsonl(
                folder / "rewrites.jsonl", self._rewrite(generator, detector, seed, folder / "calls.jsonl")
            )
            free_memory()
        rows = [row["planted"] for _, row in read_jsonl(folder / "rewrites.jsonl") if row["planted"]]
        if not rows:
            raise SopoError(
                f"no rewrite in {folder / 'rewrites.jsonl'} passed a gate, so the detector has nothing new "
                "to learn. Try a larger generator or generator.swap_steps, with a new --out"
            )
        write_jsonl(
            folder / "planted.jsonl", {(row["context"], row["response"]): row for row in rows}.values()
        )

    def _rewrite(self, generator: Path, detector: str | Path, seed: int, calls: Path) -> list[Row]:
        config, task = self.config, self._task(detector, calls.with_stem("detector-calls"))
        writer = frozen_chat(
            config, generator, config.generator.max_tokens, config.rollout.temperature, calls
        )

        async def rewrite(job: tuple[int, Example]) -> Row:
            number, example = job
            answer = (
                await writer.reply([user(task.prompt(example))], derive_seed(seed, number), "rewrites")
            ).text
            score, planted = await task.play(example, answer)
            row = planted and stored(replace(planted, id=f"{example.id}/{number}"), "train", is_planted=True)
            figures = {"reward": score.value, "details": {k: float(v) for k, v in score.details.items()}}
            return {
                "format_version": FORMAT_VERSION,
                "id": example.id,
                "answer": answer,
                **figures,
                "planted": row,
            }

        examples = cycle(self.pools.faithful, config.selfplay.rewrites, derive_seed(seed, "rewrites"))
        return for_each("rewriting", list(enumerate(examples)), rewrite, config.sampler.max_batch)

    def _task(self, detector: str | Path, calls: Path | None = None) -> PlantTask:
        rules = self.config.rollout
        chat = frozen_chat(self.config, detector, rules.max_turn_tokens, rules.temperature, calls)
        return PlantTask(
            self.config, self.request, self.judge, QuotePredictor(chat, self.prompt), self.prompt
        )

    def _generator_config(self, model: str | Path, seed: int, sft: Row | None = None) -> Config:
        settings = self.config.generator
        training = settings.model_dump(include={"steps", "prompts_per_step", "learning_rate"})
        return self.config.stage(
            seed=seed,
            student={"model": str(model)},
            sft=sft,
            reward={"function": "f1", "advantage": "auto"},  # the config's are the detector's
            train=training | {"method": "grpo"} | ({"steps": 0} if sft else {}),
            rollout={"max_turns": 1, "max_turn_tokens": settings.max_tokens},
        )

    def _write(self, stage: Path, kind: str, rows: list[Row]) -> str:
        """Beside the stage's folder, which must be empty when its run begins."""
        path = stage.with_name(f"{stage.name}-{kind}.jsonl")
        self.ranks.first(lambda: write_jsonl(path, rows))
        return str(path)
