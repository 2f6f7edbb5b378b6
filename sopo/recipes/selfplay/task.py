"""The generator's task: plant a hallucination that the frozen detector misses."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

from sopo.core.concurrency import gather
from sopo.core.detection import Detection
from sopo.core.example import Example
from sopo.core.prompts import Prompt, student_prompt
from sopo.core.reasoning import conclusion
from sopo.core.seeds import derive_seed
from sopo.core.sentences import REFUSAL
from sopo.models.predictor import Predictor
from sopo.recipes.config import SelfPlayConfig
from sopo.recipes.judge import Judge
from sopo.recipes.selfplay.edits import apply, difference
from sopo.recipes.selfplay.gaps import Gap
from sopo.recipes.selfplay.gates import gap_gate, gate, sentence_gate
from sopo.recipes.selfplay.sentences import Place
from sopo.rl.reward import detection_score, turn_score
from sopo.rl.scored_task import Score

TRIVIAL = -1.0
_GATES = ("contradiction", "entity", "baseless")
_TEXT = re.compile(r".*<text>(.*?)</text>", re.DOTALL)

Gated = tuple[Example, list[str]]  # The rewritten example, and what the gates said of each edit.


def wrap(text: str) -> str:
    return f"<text>{text}</text>"


def request_for(config: SelfPlayConfig, request: Prompt, example: Example) -> str:
    if config.generator.writes == "gap":
        return Gap.of(example).prompt(request)
    if config.generator.writes == "sentence":
        return Place.of(example).prompt(request)
    return request.fill(example, sentence="")


@dataclass(frozen=True)
class PlantTask:
    config: SelfPlayConfig
    request: Prompt
    judge: Judge
    detector: Predictor

    def prompt(self, example: Example) -> str:
        return request_for(self.config, self.request, example)

    async def score(self, example: Example, answer: str) -> Score:
        return (await self.play(example, answer))[0]

    async def play(self, example: Example, answer: str) -> tuple[Score, Example | None]:
        """Scores an answer, and returns any row for the detector: a planted one, or a faithful rewording."""
        readers = {"response": self._edited, "sentence": self._extended, "gap": self._filled}
        read = readers[self.config.generator.writes]
        if not (gated := await read(example, conclusion(answer))):
            return Score(TRIVIAL, {"trivial": 1, "gate_pass": 0}), None
        planted, kinds = gated
        details: dict[str, float] = {"trivial": 0, "gate_pass": 0, "unjudged": "unjudged" in kinds}
        if "unjudged" in kinds:  # A failed call is no reward, and no label.
            return Score(None, details), None
        # The quote of a word that also stands earlier is located there, so a right answer would score 0.
        if not planted.spans or turn_score(planted, planted.quotes) < 1:
            return Score(0.0, details), planted if kinds == ["entailed"] else None
        found = await self._detect(planted)
        if any(each.failure == "too_long" for each in found):  # Outgrowing the detector's window is no win.
            return Score(0.0, details), None
        scores = [None if each.failure else detection_score(planted, each) for each in found]
        details |= {"gate_pass": 1, "contradiction": "contradiction" in kinds}
        details["detector_failed"] = scores.count(None) / len(scores)
        readable = [score for score in scores if score is not None]
        if not readable:  # Making the detector break its format is no win either.
            return Score(0.0, details), planted
        f1 = fmean(readable)
        details |= {"detector_f1": f1, "fooled": f1 < self.config.rollout.success_f1}
        # The reward is divided by the number of edits, or changing every fact would be the surest way to win.
        return Score((1 - f1) / len(planted.spans), details), planted

    async def _edited(self, example: Example, answer: str) -> Gated | None:
        wrapped = _TEXT.match(answer)
        rewrite = wrapped[1] if wrapped else ""
        changes = difference(example.response, rewrite)
        refuses = len(REFUSAL.findall(rewrite)) > len(REFUSAL.findall(example.response))
        if refuses or not changes.edits or changes.changed_share > self.config.selfplay.max_changed_share:
            return None
        kinds = await gather(gate(example, rewrite, edit, self.judge) for edit in changes.edits)
        passed = [edit for edit, kind in zip(changes.edits, kinds, strict=True) if kind in _GATES]
        response, spans = apply(example.response, passed)
        return replace(example, response=response, spans=spans), kinds

    async def _extended(self, example: Example, answer: str) -> Gated | None:
        place = Place.of(example)
        if not (planted := place.planted(answer)):
            return None
        kind = await sentence_gate(place, planted.quotes[0], self.judge)
        if kind not in _GATES:
            planted = replace(planted, spans=())
        return planted, [kind]

    async def _filled(self, example: Example, answer: str) -> Gated | None:
        gap = Gap.of(example)
        if not (planted := gap.planted(answer)):
            return None
        kind = await gap_gate(gap, planted.quotes[0], self.judge)
        if kind not in _GATES:
            planted = replace(planted, spans=())
        return planted, [kind]

    @cached_property
    def _detector_prompt(self) -> Prompt:
        return student_prompt(self.config.student.prompt)

    async def _detect(self, planted: Example) -> list[Detection]:
        config = self.config
        if not config.student.form.writes_text:  # It draws nothing, so one answer is enough.
            whole = replace(planted, reads_asides=True)  # or the generator could hide errors in questions
            return [await self.detector.predict(whole, config.seed, planted.id)]
        # The seeds come from it, as the keys of the stored replies do.
        text = self._detector_prompt.fill(planted)
        seeds = (derive_seed(config.seed, text, sample) for sample in range(config.selfplay.detector_samples))
        return await gather(self.detector.predict(planted, seed, planted.id) for seed in seeds)
