"""The student as a run sees it: how to load it, evaluate it and save it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from sopo.config import Config
from sopo.core.console import progress
from sopo.core.example import Example
from sopo.core.files import Row, commit, partial_path, remove_folder
from sopo.core.prompts import Prompt
from sopo.core.stopping import run_async
from sopo.engines.learner import Learner
from sopo.engines.local_chat import LocalChat
from sopo.engines.models import load_model
from sopo.engines.ranks import Ranks
from sopo.engines.sampler import TransformersSampler
from sopo.engines.saved_model import ModelCard
from sopo.eval.inference import Inference
from sopo.rl.render import Renderer
from sopo.rl.sampling import Sampler


@dataclass(frozen=True)
class Student:
    config: Config
    prompt: Prompt
    renderer: Renderer
    ranks: Ranks

    def learner(self, model: str | Path) -> Learner:
        return Learner(load_model(model, self.config.student.precision), self.config.learner, self.ranks)

    def sampler(self, model: str | Path) -> Sampler:
        return TransformersSampler(model, self.config.student.precision, self.config.sampler)

    def predict(
        self,
        sampler: Sampler,
        examples: Sequence[Example],
        label: str,
        on_row: Callable[[Row], None] | None = None,
    ) -> list[Row]:
        """Greedy single-turn answers, with sources dealt out to the ranks. `on_row` sees this rank's."""
        sources = set(
            sorted({example.source_id for example in examples})[self.ranks.rank :: self.ranks.count]
        )
        ours = [example for example in examples if example.source_id in sources]
        inference = Inference(
            LocalChat(self.renderer, sampler, self.config.rollout.max_turn_tokens), self.prompt
        )
        with progress(label, len(ours)) as advance:

            def record(row: Row) -> None:
                advance()
                if on_row:
                    on_row(row)

            shares = self.ranks.each(lambda: run_async(inference.predict_all(ours, record)))
        return [row for share in shares for row in share]

    def export(self, learner: Learner, folder: Path) -> None:
        """A plain Hugging Face folder, with the prompt that the model was trained on."""

        def finish() -> None:
            self.renderer.tokenizer.save_pretrained(partial_path(folder))
            card = ModelCard(
                prompt=self.prompt.text,
                thinking=self.config.student.thinking,
                max_tokens=self.config.rollout.max_turn_tokens,
            )
            card.write(partial_path(folder))
            commit(folder)

        self.ranks.first(lambda: remove_folder(partial_path(folder)))
        learner.export(partial_path(folder))
        self.ranks.first(finish)
