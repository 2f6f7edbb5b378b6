"""The generator's task: answer a question with claims that its context supports."""

from dataclasses import dataclass, replace
from pathlib import Path

from sopo.core.console import say
from sopo.core.example import Example
from sopo.core.outage import Breaker
from sopo.core.prompts import Prompt
from sopo.core.reasoning import conclusion
from sopo.detect.checker import CheckOptions
from sopo.engines.devices import auto_on_cpu
from sopo.engines.ranks import join_ranks
from sopo.recipes.factuality.judges import ChatJudge, DetectorJudge, Judge
from sopo.recipes.factuality.judging import Judged, judge_answer
from sopo.recipes.factuality.training.config import FactualityConfig, JudgeSection
from sopo.recipes.factuality.training.rewards import Reward
from sopo.rl.scored_task import Score


def open_judge(settings: JudgeSection, out: Path, most_failures: int) -> Judge:
    """Loads a judge that keeps its work in the recipe's folder, and checks that it answers."""
    options, rank = CheckOptions.of(settings), join_ranks().rank
    calls = out / "judges" / f"calls-{rank}.jsonl"
    judge: Judge
    with auto_on_cpu("fp32"):  # It must judge as it does in `sopo factuality`, whatever the run trains in.
        if settings.kind == "chat":
            judge = ChatJudge(options, calls, most_failures)
        else:
            judge = DetectorJudge(options, calls, most_failures, calls.with_name(f"verdicts-{rank}.jsonl"))
    judge.check()
    return judge


class Grader:
    """Has the training judge find and verify the claims of whole answers."""

    def __init__(self, config: FactualityConfig, out: Path) -> None:
        # The first failed request tests whether it is down, so that no step is spent on an outage.
        self._judge = open_judge(config.judge, out, most_failures=1)
        self._by_sentence = config.factuality.claims == "sentences"
        self._breaker = Breaker(self._judge.name, config.judge.max_failures)
        self._has_warned = False

    async def __call__(self, prompt: Example, text: str, with_relevance: bool = True) -> Judged:
        answer, judge = replace(prompt, response=conclusion(text)), self._judge
        judged = await judge_answer(answer, judge, self._by_sentence, with_relevance)
        if judged.is_failed and not self._has_warned:
            say(f"{judge.name} gave no verdict; such answers are left out. The first: {judge.first_error}")
            self._has_warned = True
        if judged.is_failed or judged.claims:  # An answer with no claim says nothing of the judge.
            await self._breaker.note(judge.last_error if judged.is_failed else None)
        return judged


@dataclass(frozen=True)
class AnswerTask:
    template: Prompt
    grader: Grader
    reward: Reward

    def prompt(self, example: Example) -> str:
        return self.template.fill(example)

    async def score(self, example: Example, answer: str) -> Score:
        judged = await self.grader(example, answer, with_relevance="relevant" in self.reward.name)
        if judged.is_failed:
            return Score(None)
        claims, words = judged.claims, len(judged.answer.response.split())
        details = {"words": words, "claims": len(claims), "supported": sum(bool(c.supported) for c in claims)}
        return Score(self.reward(example, claims), details)
