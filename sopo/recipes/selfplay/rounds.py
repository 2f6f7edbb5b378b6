"""The stages of self-play. Each detector's is an ordinary run, and each generator's a run of its task."""

from collections.abc import Callable
from dataclasses import asdict, fields, replace
from functools import partial
from pathlib import Path

from sopo.config import Config
from sopo.core.chat import user
from sopo.core.console import say
from sopo.core.errors import InputError, SopoError
from sopo.core.example import Example
from sopo.core.files import FORMAT_VERSION, JsonObject, read_jsonl, write_jsonl
from sopo.core.forms import QUOTES
from sopo.core.prompts import Prompt, student_prompt
from sopo.core.seeds import derive_seed, digest
from sopo.core.sentences import claim_spans
from sopo.data.labelled import read_labelled
from sopo.engines.loading import load_renderer
from sopo.engines.ranks import join_ranks
from sopo.recipes.config import SelfPlayConfig
from sopo.recipes.folder import free_memory, recipe_folder, train_stage
from sopo.recipes.frozen import for_each, frozen_chat
from sopo.recipes.judge import Judge
from sopo.recipes.selfplay.detectors import Detectors
from sopo.recipes.selfplay.gaps import gap_dialogues, possible_gaps
from sopo.recipes.selfplay.results import RoundFigures, describe, record_round
from sopo.recipes.selfplay.rows import Pools, cycle, read_pools, stored, write_beside
from sopo.recipes.selfplay.swaps import swap_dialogues
from sopo.recipes.selfplay.task import PlantTask, request_for, wrap
from sopo.training.checks.servers import check_servers
from sopo.training.data import LengthFilter, check_packages, check_room, teacher_reads_columns
from sopo.training.run.identity import identity_of, models_of
from sopo.training.task import run_task
from sopo.training.teachers import check_teacher

_ADJUSTABLE = (
    *("selfplay.rounds", "selfplay.control", "selfplay.untrained_control"),
    *("selfplay.faithful", "generator.prompt"),
)
_SWAPS_A_STEP = 8
_UNTRAINED = "untrained-planting"


def selfplay(config: SelfPlayConfig, out: Path) -> list[RoundFigures] | None:
    """Returns each round's figures on the first rank."""
    game = Game(config, out.resolve())  # Stages keep paths, which must not depend on how `out` is spelt.
    data = {"rows": pools_hash(game.pools)}
    identity = identity_of(config, data) | {"task": "self-play", "generator prompt": game.request.text}
    identity |= models_of(config)
    with recipe_folder(out, config, identity, _ADJUSTABLE):
        game.judge.keep_verdicts(out)
        figures = game.play()
    return figures if game.ranks.rank == 0 else None


def pools_hash(pools: Pools) -> str:
    """Returns a hash of the rows' main fields. Stored runs hold it, so a new field must not change it."""
    left_out = {each.name for each in fields(Example) if not each.repr}

    def main_fields(values: list[tuple[str, object]]) -> JsonObject:
        return {name: value for name, value in values if name not in left_out}

    return digest(asdict(pools, dict_factory=main_fields))


class Game:
    def __init__(self, config: SelfPlayConfig, out: Path) -> None:
        """Checks all that it can before any stage runs."""
        self.config, self.out, self.ranks = config, out, join_ranks()
        self.request = Prompt.find(config.generator.prompt, "configs/recipes/selfplay", ["sentence"])
        self.base_generator = config.generator.model or config.student.model
        check_packages(config.log, config.sampler)
        if teacher_reads_columns(config):
            raise InputError("planted rows have no further columns, so self-play's teacher cannot read any")
        self.pools = self._usable(read_pools(config))
        self.detectors = Detectors(config, self.pools)
        if config.has_teacher:
            self.ranks.first(lambda: check_teacher(config.teacher, config.seed))
        self.ranks.first(lambda: check_servers(config))
        self.judge = Judge(config.entailment)

    def play(self) -> list[RoundFigures]:
        """Plays the rounds. In each, the generator learns to fool the detector, which then learns from it."""
        settings = self.config.selfplay
        figures: list[RoundFigures] = []
        start: str | Path = self.config.student.model
        if self.config.sft:
            start = train_stage(self.out / "round-0" / "detector", self.detectors.cold_start)
        generator = first_generator = self._first_generator(start)
        detector = control = untrained = start
        for number in range(1, settings.rounds + 1):
            folder = self.out / f"round-{number}"
            seed = derive_seed(self.config.seed, number) % 2**31
            generator = train_stage(
                folder / "generator", partial(self._train_generator, generator, detector, seed)
            )
            detector = self._learn_from(generator, detector, seed, folder, folder / "detector")
            if settings.control:
                work = partial(self.detectors.next_round, control, [], seed)
                control = train_stage(folder / "control", work)
            if settings.untrained_control:
                planting = folder / _UNTRAINED
                untrained = self._learn_from(first_generator, untrained, seed, planting, folder / "untrained")
            figures.append(self.ranks.first(partial(record_round, folder, number, self.pools.test)))
            say(describe(figures[-1]))
        return figures

    def _learn_from(
        self, generator: str | Path, detector: str | Path, seed: int, planting: Path, stage: Path
    ) -> Path:
        self.ranks.first(partial(self._plant, generator, detector, seed, planting))
        planted = read_labelled(planting / "planted.jsonl").train
        return train_stage(stage, partial(self.detectors.next_round, detector, planted, seed))

    def _usable(self, pools: Pools) -> Pools:
        """Returns the rows that fit both models, and refuses data that leaves too few."""

        def fitting(
            config: Config, examples: list[Example], prompt: Callable[[Example], str], origin: str
        ) -> list[Example]:
            renderer = load_renderer(config.student.model, config.student.thinking)
            check_room(config, renderer.window)
            limit = LengthFilter.of(config, origin)
            kept = limit.fitting(examples, prompt, renderer)[0]
            if limit.skipped:
                say(f"Skipping {len(limit.skipped):,} rows of {origin} that are too long")
            return kept

        config, source = self.config, self.config.data.source
        origin = config.selfplay.faithful or source
        faithful, labelled = self._rewritable(pools.faithful, origin), pools.labelled
        request = partial(request_for, config, self.request)
        faithful = fitting(self._generator_config(self.base_generator, 0), faithful, request, origin)
        if not config.student.form.is_encoder:  # A tagger's runs skip what is too long.
            prompt = student_prompt(config.student.prompt, config.student.answer).fill
            faithful = fitting(config, faithful, prompt, origin)
            labelled = fitting(config, labelled, prompt, source)
        pools = replace(pools, faithful=faithful, labelled=labelled)
        if not pools.faithful:
            raise InputError(f"{origin}: no faithful responses are left")
        if not any(example.spans for example in labelled):
            raise InputError(f"{source}: none of the labelled training rows has a span")
        if not pools.test:
            raise InputError(f"{source}: no rows are left to score on")
        if config.validates and not pools.validation:
            raise InputError(f"{source}: no rows are left for validation")
        return pools

    def _rewritable(self, examples: list[Example], origin: str) -> list[Example]:
        if self.config.generator.writes == "gap":
            return [example for example in examples if possible_gaps(example)]
        if self.config.generator.writes == "sentence":
            return [example for example in examples if claim_spans(example.response)]
        tokenizer = load_renderer(self.base_generator).tokenizer
        most = self.config.generator.max_tokens
        kept = [
            e for e in examples if len(tokenizer.encode(wrap(e.response), add_special_tokens=False)) < most
        ]
        if skipped := len(examples) - len(kept):
            say(f"Skipping {skipped:,} rows of {origin} whose response is longer than generator.max_tokens")
        return kept

    def _first_generator(self, detector: str | Path) -> str | Path:
        settings = self.config.generator

        def cold_start(folder: Path) -> None:
            if settings.writes == "gap":
                taught = gap_dialogues(self.pools.faithful, self.request)
            else:
                taught = swap_dialogues(self.pools.faithful, self.request, self.config.seed)
            swaps = [dialogue.to_row() for dialogue in taught]
            if not swaps:
                raise InputError(
                    "the faithful responses are too few to swap words; set generator.swap_steps to 0"
                )
            sft = {"steps": settings.swap_steps, "learning_rate": settings.swap_learning_rate}
            sft |= {"batch_size": _SWAPS_A_STEP, "epochs": 0, "revise_share": 0, "clean_share": 1}
            dialogues = {"dialogues": write_beside(folder, "dialogues", swaps), "share_contexts": False}
            config = self._generator_config(self.base_generator, self.config.seed, sft | dialogues)
            run_task(config, self._task(detector), [], folder)

        if not settings.swap_steps:
            return self.base_generator
        return train_stage(self.out / "round-0" / "generator", cold_start)

    def _train_generator(self, generator: str | Path, detector: str | Path, seed: int, folder: Path) -> None:
        run_task(self._generator_config(generator, seed), self._task(detector), self.pools.faithful, folder)

    def _plant(self, generator: str | Path, detector: str | Path, seed: int, folder: Path) -> None:
        """Has the generator rewrite responses, and keeps those that pass a gate."""
        folder.mkdir(exist_ok=True)
        if not (folder / "rewrites.jsonl").exists():
            write_jsonl(
                folder / "rewrites.jsonl", self._rewrite(generator, detector, seed, folder / "calls.jsonl")
            )
            free_memory()
        rows = [row["planted"] for _, row in read_jsonl(folder / "rewrites.jsonl") if row["planted"]]
        if not any(row["spans"] for row in rows):
            raise SopoError(
                f"no rewrite in {folder / 'rewrites.jsonl'} passed a gate, so the detector has nothing new "
                "to learn. Try a larger generator or generator.swap_steps, with a new --out"
                + (", or go on without selfplay.untrained_control" if folder.name == _UNTRAINED else "")
            )
        distinct = {(str(row["context"]), row["response"]): row for row in rows}
        write_jsonl(folder / "planted.jsonl", distinct.values())

    def _rewrite(
        self, generator: str | Path, detector: str | Path, seed: int, calls: Path
    ) -> list[JsonObject]:
        config, task = self.config, self._task(detector, calls.with_stem("detector-calls"))
        writer = frozen_chat(
            config.student,
            config.sampler,
            generator,
            config.generator.max_tokens,
            config.rollout.temperature,
            calls,
        )

        async def rewrite(job: tuple[int, Example]) -> JsonObject:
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
        return PlantTask(self.config, self.request, self.judge, self.detectors.frozen(detector, calls))

    def _generator_config(self, model: str | Path, seed: int, sft: JsonObject | None = None) -> Config:
        """Returns the config of a generator's stage, which is GRPO, or with `sft` only a cold start."""
        settings = self.config.generator
        train = {
            "method": "grpo",
            "steps": 0 if sft else settings.steps,
            "prompts_per_step": settings.prompts_per_step,
            "learning_rate": settings.learning_rate,
            "max_flops": 0.0,
            "stop_at_f1": 0.0,
        }
        return self.config.stage(
            seed=seed,
            student={"model": str(model), "answer": QUOTES.name, "layers": 0},
            sft=sft,
            reward={"function": "f1", "advantage": "auto"},  # Those in the config are the detector's.
            train=train,
            rollout={"max_turns": 1, "max_turn_tokens": settings.max_tokens},
        )
