"""Trains the guided method and GRPO to equal FLOPs, in rounds that grow for as long as there is time."""

import gc
import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sopo.config import Config, changed
from sopo.core.console import say
from sopo.core.files import read_log, read_record
from sopo.engines.ranks import join_ranks
from sopo.experiments.pilot.clock import Clock
from sopo.training.pipeline import NothingToLearn, train
from sopo.training.run.folder import RunFolder

CEILING = 0.95  # At this span F1 a method has little left to learn, and more rounds would hide its lead.
_ENDLESS = 100_000  # This many steps are never reached, so FLOPs end a run.
_ONE_STEP = 1.0  # Any step costs more FLOPs than this.
_MARGIN = 0.8  # Only this share of the time left is planned, since later steps may be slower.
_WORK_TO_OVERHEAD = 2  # A round should train at least so many times as long as it loads and scores.
_SMALL_OVERHEAD = 0.05  # An overhead below this share of the time left is ignored.
_LEAST_GROWTH = 0.25  # A smaller last round would hardly change the result.


@dataclass(frozen=True)
class Spent:
    steps: int
    flops: float
    seconds: float


@dataclass(frozen=True)
class Runner:
    """One of the two methods."""

    config: Config
    run: RunFolder

    @classmethod
    def of(cls, config: Config, method: str, out: Path) -> "Runner":
        """Returns a run that FLOPs alone will end, and that warms up as long as the config's run would."""
        warmup_steps = max(math.ceil(config.learner.warmup_share * config.train.steps), 1)
        settings = {
            "train.method": method,
            "train.steps": _ENDLESS,
            "train.max_idle_steps": _ENDLESS,
            "learner.warmup_share": (warmup_steps - 0.5) / _ENDLESS,  # The schedule rounds it up.
            "log.group": method,
        }
        return cls(changed(config, settings), RunFolder(out / method))

    def train_to(self, flops: float) -> None:
        """Takes steps until they have cost at least `flops`, and scores the model."""
        with suppress(NothingToLearn):  # Every group so far has tied, so it is still the starting model.
            train(changed(self.config, {"train.max_flops": flops}), self.run.path)
        gc.collect()  # The other method needs the memory.

    def spent(self) -> Spent:
        steps = join_ranks().first(lambda: read_log(self.run.metrics))
        return Spent(len(steps), sum(s["flops"] for s in steps), sum(s["seconds"] for s in steps))

    def scores_folder(self) -> Path | None:
        """Returns the folder of its latest scores, or None if it has had nothing to learn from."""
        folder = self.run.path / "eval" / "final"
        return folder if (folder / "scores.json").exists() else None

    def span_f1(self) -> float:
        folder = self.scores_folder()
        return read_record(folder / "scores.json")["span"]["f1"] if folder else 0.0


def race(guided: Runner, grpo: Runner, clock: Clock) -> None:
    """Trains both methods in rounds until the time is up. The first round, one guided step, is always taken.

    In each round GRPO goes second, and gets at least the FLOPs that the guided method has used.
    """
    state = clock.state
    while True:
        if not state.is_round_open:
            flops = _next_budget(guided, grpo, clock) if state.flops else _ONE_STEP
            if flops is None:
                return
            state.flops, state.is_round_open = flops, True
            clock.save()
        left_before, stepping_before = clock.seconds_left(), _step_seconds(guided, grpo)
        say(f"Pilot: a round of {guided.config.train.method} and grpo, with {max(left_before, 0):.0f} s left")
        guided.train_to(state.flops)
        grpo.train_to(guided.spent().flops)
        stepping = _step_seconds(guided, grpo) - stepping_before
        state.round_overhead = max(left_before - clock.seconds_left() - stepping, 0.0)
        state.is_round_open = False
        clock.save()


def _step_seconds(guided: Runner, grpo: Runner) -> float:
    return guided.spent().seconds + grpo.spent().seconds


def _next_budget(guided: Runner, grpo: Runner, clock: Clock) -> float | None:
    """Returns the FLOPs that each method is to reach in the next round, or None to end the race."""
    if join_ranks().first(lambda: max(guided.span_f1(), grpo.span_f1())) >= CEILING:
        return None
    ours, theirs = guided.spent(), grpo.spent()
    # Time is turned into the FLOPs that both methods could take in it.
    seconds_a_flop = ours.seconds / ours.flops + theirs.seconds / theirs.flops
    time_left = _MARGIN * clock.seconds_left() / seconds_a_flop
    overhead = clock.state.round_overhead / seconds_a_flop
    overshoot = ours.flops / ours.steps  # A run ends only after a whole step.

    affordable = time_left - overhead - overshoot
    if affordable < _LEAST_GROWTH * ours.flops:
        return None
    # A round doubles the FLOPs so far. In a longer one both methods might pass the ceiling, and tie,
    # so it does more only where loading and scoring take much of the time.
    is_overhead_large = overhead > _SMALL_OVERHEAD * time_left
    wanted = max(ours.flops, _WORK_TO_OVERHEAD * overhead) if is_overhead_large else ours.flops
    is_last_round = affordable - wanted < 2 * wanted + overhead
    return ours.flops + (affordable if is_last_round else wanted)
