"""Does one text entail another? An entailment model or a chat model says, and its verdicts are kept."""

import asyncio
import re
from pathlib import Path

from sopo.core.chat import ChatFailure, TooLong, user
from sopo.core.console import say
from sopo.core.errors import SopoError
from sopo.core.example import Example
from sopo.core.files import FORMAT_VERSION, append_jsonl, reopen_log
from sopo.core.prompts import Prompt
from sopo.engines.ranks import join_ranks
from sopo.models.card import weights_stamp
from sopo.models.entailment import Classifier, Verdict
from sopo.models.opening import ModelOptions, open_judge
from sopo.recipes.config import JudgeConfig
from sopo.training.task_run import digest


class ChatEntailment:
    def __init__(self, config: JudgeConfig) -> None:
        shared = config.model_dump(include={"model", "precision", "api_key_env", "concurrency"})
        self._chat = open_judge(ModelOptions(base_url=config.base_url or None, **shared), config.max_tokens)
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
        self._name = [config.model, config.precision, weights_stamp(config.model)]
        self.causes: dict[str, str] = {}  # of the last failure on each hypothesis
        self._known: dict[str, Verdict] = {}
        self._asking: dict[str, asyncio.Event] = {}
        self._log: Path | None = None
        self._failures_in_a_row = 0
        try:
            asyncio.run(self._model.judge("The door is red.", "The door has a colour."))
        except ChatFailure as error:
            raise SopoError(f"{config.model} gives no verdict: {error}") from None

    def keep_verdicts(self, folder: Path) -> None:
        self._log = folder / "verdicts" / f"{digest(self._name)[:8]}-{join_ranks().rank}.jsonl"
        self._known |= {row["key"]: Verdict(*row["verdict"]) for row in reopen_log(self._log)}

    async def __call__(self, premise: str, hypothesis: str) -> Verdict | None:
        """None if the call failed."""
        key = digest([premise, hypothesis])
        if key in self._asking:
            await self._asking[key].wait()
        elif key not in self._known:
            self._asking[key] = asyncio.Event()
            try:
                self._keep(key, await self._model.judge(premise, hypothesis))
            except ChatFailure as error:
                self.causes[hypothesis] = str(error)
                self._note(error)
            finally:
                self._asking.pop(key).set()
        return self._known.get(key)

    def _keep(self, key: str, verdict: Verdict) -> None:
        self._known[key], self._failures_in_a_row = verdict, 0
        if self._log:
            append_jsonl(self._log, {"format_version": FORMAT_VERSION, "key": key, "verdict": verdict})

    def _note(self, error: ChatFailure) -> None:
        if not self.failures:
            say(f"{self.config.model} gave no verdict; such calls are counted. The first: {error}")
        self.failures += 1
        self._failures_in_a_row += not isinstance(error, TooLong)
        if self._failures_in_a_row >= self.config.max_failures:
            raise SopoError(
                f"{self.config.model} failed {self._failures_in_a_row} calls in a row; "
                f"the same command resumes. The last: {error}"
            )
