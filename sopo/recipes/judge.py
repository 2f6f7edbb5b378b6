"""Does one text entail another? An entailment model or a chat model says, and its verdicts are kept."""

import asyncio
import re
from pathlib import Path

from sopo.core.chat import ChatFailure, TooLong, user
from sopo.core.console import say
from sopo.core.errors import SopoError
from sopo.core.example import Example
from sopo.core.outage import Breaker
from sopo.core.prompts import Prompt
from sopo.core.seeds import digest
from sopo.core.store import Store
from sopo.engines.ranks import join_ranks
from sopo.models.entailment import Classifier, Verdict
from sopo.models.identity import identities
from sopo.models.opening import open_chat
from sopo.models.spec import ModelSpec
from sopo.recipes.config import JudgeConfig


class ChatEntailment:
    def __init__(self, config: JudgeConfig) -> None:
        shared = config.model_dump(exclude={"backend", "base_url", "max_failures"})
        self._chat = open_chat(ModelSpec(base_url=config.base_url or None, **shared).as_judge())
        self._prompt = Prompt.find("entailment", "configs/judge")

    async def judge(self, premise: str, hypothesis: str) -> Verdict:
        text = self._prompt.fill(Example(id="", context=premise, response=hypothesis))
        reply = await self._chat.reply([user(text)], 1, digest(premise))
        found = [
            re.findall(rf'"{name}"\s*:\s*(\d{{1,3}})\s*[,}}]', reply.conclusion) for name in Verdict._fields
        ]
        if not all(found) or sum(int(numbers[-1]) for numbers in found) > 100:
            raise ChatFailure(
                f"expected two whole percentages that add up to 100 or less, not {reply.text!r:.200}"
            )
        return Verdict(*(int(numbers[-1]) / 100 for numbers in found))


class Judge:
    def __init__(self, config: JudgeConfig) -> None:
        """Loads the model and asks it once, so that a wrong name, address or key shows before any work."""
        self.config, self.failures = config, 0
        self._model = (
            Classifier(config.model, config.precision, config.concurrency)
            if config.backend == "classifier"
            else ChatEntailment(config)
        )
        self.causes: dict[str, str] = {}  # of the last failure on each hypothesis
        self._known = Store()
        self._asking: dict[str, asyncio.Event] = {}
        self._breaker = Breaker(config.model, config.max_failures)
        try:
            asyncio.run(self._model.judge("The door is red.", "The door has a colour."))
        except ChatFailure as error:
            raise SopoError(f"{config.model} gives no verdict: {error}") from None

    def keep_verdicts(self, folder: Path) -> None:
        known_as = identities(self.config.model, from_hub=not self.config.base_url)
        models = ([name, self.config.precision, weights] for name, weights in known_as)
        log, *former = (folder / "verdicts" / f"{digest(m)[:8]}-{join_ranks().rank}.jsonl" for m in models)
        for path in former:
            if path.exists() and not log.exists():
                path.rename(log)
        self._known = Store(log)

    async def __call__(self, premise: str, hypothesis: str) -> Verdict | None:
        """None if the call failed."""
        key = digest([premise, hypothesis])
        if key in self._asking:
            await self._asking[key].wait()
        elif not self._known.get(key):
            self._asking[key] = asyncio.Event()
            try:
                self._known.add({"key": key, "verdict": await self._model.judge(premise, hypothesis)})
                await self._breaker.note(None)
            except ChatFailure as error:
                await self._note(hypothesis, error)
            finally:
                self._asking.pop(key).set()
        record = self._known.get(key)
        return Verdict(*record["verdict"]) if record else None

    async def _note(self, hypothesis: str, error: ChatFailure) -> None:
        if not self.failures:
            say(f"{self.config.model} gave no verdict; such calls are counted. The first: {error}")
        self.failures += 1
        self.causes[hypothesis] = str(error)
        if not isinstance(error, TooLong):
            await self._breaker.note(error)
