"""The generator's task: plant a hallucination that the frozen detector misses."""

import re
from dataclasses import dataclass, replace
from statistics import fmean

from sopo.core.concurrency import gather
from sopo.core.detection import Detection
from sopo.core.example import Example
from sopo.core.prompts import Prompt
from sopo.core.reasoning import conclusion
from sopo.core.seeds import derive_seed
from sopo.core.sentences import REFUSAL
from sopo.models.predictor import Predictor
from sopo.recipes.config import SelfPlayConfig
from sopo.recipes.judge import Judge
from sopo.recipes.selfplay.edits import apply, difference
from sopo.recipes.selfplay.gates import gate
from sopo.rl.reward import detection_score, turn_score
from sopo.rl.scored_task import Score

TRIVIAL = -1.0
_GATES = ("contradiction", "entity")
_TEXT = re.compile(r".*<text>(.*?)</text>", re.DOTALL)


def wrap(text: str) -> str:
    return f"<text>{text}</text>"


@dataclass(frozen=True)
class PlantTask:
    config: SelfPlayConfig
    request: Prompt
    judge: Judge
    detector: Predictor
    detector_prompt: Prompt  # stored replies are keyed by a seed that it names

    def prompt(self, example: Example) -> str:
        return self.request.fill(example)

    async def score(self, example: Example, answer: str) -> Score:
        return (await self.play(example, answer))[0]

    async def play(self, example: Example, answer: str) -> tuple[Score, Example | None]:
        """With the planted example: the original, and those of the rewrite's edits that pass a gate."""
        rewrite = wrapped[1] if (wrapped := _TEXT.match(conclusion(answer))) else ""
        changes = difference(example.response, rewrite)
        refuses = len(REFUSAL.findall(rewrite)) > len(REFUSAL.findall(example.response))
        if refuses or not changes.edits or changes.changed_share > self.config.selfplay.max_changed_share:
            return Score(TRIVIAL, {"trivial": 1, "gate_pass": 0}), None
        kinds = await gather(gate(example, rewrite, edit, self.judge) for edit in changes.edits)
        passed = [edit for edit, kind in zip(changes.edits, kinds, strict=True) if kind in _GATES]
        details: dict[str, float] = {"trivial": 0, "gate_pass": 0, "unjudged": "unjudged" in kinds}
        response, spans = apply(example.response, passed)
        planted = replace(example, response=response, spans=spans)
        # The quote of a word that also stands earlier is located there, so a right answer would score 0.
        if not passed or turn_score(planted, planted.quotes) < 1:
            return Score(0.0, details), None
        samples = range(self.config.selfplay.detector_samples)
        found = await gather(self._detect(planted, sample) for sample in samples)
        if any(each.failure == "too_long" for each in found):  # outgrowing the detector's window is no win
            return Score(0.0, details), None
        scores = [None if each.failure else detection_score(planted, each) for each in found]
        details |= {"gate_pass": 1, "contradiction": "contradiction" in kinds}
        details["detector_failed"] = scores.count(None) / len(scores)
        if not (readable := [score for score in scores if score is not None]):  # nor is breaking its format
            return Score(0.0, details), planted
        f1 = fmean(readable)
        return Score(
            1 - f1, details | {"detector_f1": f1, "fooled": f1 < self.config.rollout.success_f1}
        ), planted

    async def _detect(self, planted: Example, sample: int) -> Detection:
        seed = derive_seed(self.config.seed, self.detector_prompt.fill(planted), sample)
        return await self.detector.predict(planted, seed, planted.id)
