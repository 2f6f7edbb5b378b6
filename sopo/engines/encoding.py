"""What a tagger needs of its model, whether torch or ONNX Runtime runs it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from sopo.core.example import Span
from sopo.rl.packing import TrainingRow


@dataclass(frozen=True)
class Vocabulary:
    """A tokenizer of the `tokenizers` library, and the most tokens that its model can read."""

    tokenizer: Any
    window: int

    def __post_init__(self) -> None:
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        self.tokenizer.encode_special_tokens = True  # A spelled-out separator is then plain text.

    def encode(self, text: str | tuple[str, str], add_special_tokens: bool = True) -> Any:
        """Encodes a text or a pair of them. Only the library's call for batches lets other threads run."""
        return self.tokenizer.encode_batch([text], add_special_tokens=add_special_tokens)[0]

    def tokens(self, text: str) -> list[tuple[int, Span]]:
        """Returns the id and the place of each token of a text."""
        encoded = self.encode(text, add_special_tokens=False)
        return [(token, Span(*place)) for token, place in zip(encoded.ids, encoded.offsets, strict=True)]

    def count(self, text: str) -> int:
        return len(self.encode(text, add_special_tokens=False))


class Runner(Protocol):
    """Runs a token classifier that is not in training."""

    is_on_gpu: bool
    takes_batches: bool  # If not, it computes one row at a time, and several threads may call it.

    def probabilities(self, rows: Sequence[Sequence[int]]) -> list[list[float]]:
        """Returns, for each token of each row, the probability that it is unsupported."""

    def distributions(self, rows: Sequence[TrainingRow]) -> list[list[list[float]]]:
        """Returns, for each labelled token of each of a reader's rows, the probability of every label."""
