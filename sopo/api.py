"""The public names, which `sopo` imports on first use so that the command starts at once."""

from sopo.core.answer import parse_answer
from sopo.core.detection import DetectedSpan, Detection
from sopo.core.errors import InputError, SopoError
from sopo.core.example import Example, Span
from sopo.core.locate import locate
from sopo.core.spans import span_f1
from sopo.data.sources import load_examples
from sopo.detect.detector import Detector
from sopo.recipes.own_task import train_task
from sopo.rl.hooks import Attempt, Credit
from sopo.rl.scored_task import Score

__all__ = [
    "Attempt",
    "Credit",
    "DetectedSpan",
    "Detection",
    "Detector",
    "Example",
    "InputError",
    "Score",
    "SopoError",
    "Span",
    "load_examples",
    "locate",
    "parse_answer",
    "span_f1",
    "train_task",
]
