"""The judge of whether one text entails another, which is an entailment model or a chat model."""

import re
from functools import partial
from pathlib import Path

from sopo.config import JudgeConfig
from sopo.core.chat import ChatFailure, user
from sopo.core.console import say
from sopo.core.example import Example
from sopo.core.files import JsonObject
from sopo.core.migrations import adopt_former_log
from sopo.core.prompts import Prompt
from sopo.core.seeds import digest
from sopo.core.store import Store
from sopo.engines.ranks import join_ranks
from sopo.models.entailment import Classifier, Verdict
from sopo.models.identity import identities
from sopo.models.opening import open_chat
from sopo.models.spec import ModelSpec
from sopo.recipes.base_judge import BaseJudge


class ChatEntailment:
    """Asks a chat model for the two percentages that an entailment model would give."""

    def __init__(self, config: JudgeConfig) -> None:
        self._chat = open_chat(ModelSpec.of(config).as_judge())
        self._prompt = Prompt.find("entailment", "configs/judge")

    async def judge(self, premise: str, hypothesis: str) -> Verdict:
        text = self._prompt.fill(Example(id="", context=premise, response=hypothesis))
        reply = await self._chat.reply([user(text)], 1, digest(premise))
        percentages = []
        for name in Verdict._fields:
            numbers = re.findall(rf'"{name}"\s*:\s*(\d{{1,3}})\s*[,}}]', reply.conclusion)
            if numbers:
                percentages.append(int(numbers[-1]))
        if len(percentages) < len(Verdict._fields) or sum(percentages) > 100:
            raise ChatFailure(
                f"expected two whole percentages that add up to 100 or less, not {reply.text!r:.200}"
            )
        return Verdict(*(percentage / 100 for percentage in percentages))


class Judge(BaseJudge):
    def __init__(self, config: JudgeConfig) -> None:
        """Loads the model and checks that it answers."""
        super().__init__(config.model, config.max_failures)
        self.config = config
        self.causes: dict[str, str] = {}  # For each hypothesis, the cause of its last failure.
        self._model: Classifier | ChatEntailment
        if config.backend == "classifier":
            self._model = Classifier(config.model, config.precision, config.concurrency)
        else:
            self._model = ChatEntailment(config)
        self.check()

    def keep_verdicts(self, folder: Path) -> None:
        """Stores the verdicts in a recipe's folder from now on, in a file that is named for the model."""
        logs = []
        for name, weights in identities(self.config.model, from_hub=not self.config.base_url):
            model = digest([name, self.config.precision, weights])[:8]
            logs.append(folder / "verdicts" / f"{model}-{join_ranks().rank}.jsonl")
        adopt_former_log(logs[0], logs[1:])
        self._verdicts = Store(logs[0])

    async def fault(self) -> str | None:
        try:
            await self._model.judge("The door is red.", "The door has a colour.")
        except ChatFailure as error:
            return str(error)
        return None

    async def __call__(self, premise: str, hypothesis: str) -> Verdict | None:
        """Returns the verdict, or None if the call failed."""
        record = await self._remembered(
            digest([premise, hypothesis]), partial(self._ask, premise, hypothesis)
        )
        return Verdict(*record["verdict"]) if record else None

    async def _ask(self, premise: str, hypothesis: str) -> JsonObject | None:
        try:
            verdict = await self._model.judge(premise, hypothesis)
        except ChatFailure as error:
            if not self.failures:
                say(f"{self.name} gave no verdict; such calls are counted. The first: {error}")
            self.causes[hypothesis] = str(error)
            await self._note_error(error)
            return None
        await self._note(None)
        return {"verdict": verdict}
