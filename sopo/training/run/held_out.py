"""Chooses the rows on which a run is scored."""

from sopo.config import DataConfig, EvalConfig
from sopo.core.errors import SopoError
from sopo.core.example import Example
from sopo.data.dataset import Parts, fixed_sample
from sopo.data.sources import load_parts

_EARLIER_ROWS = 300


def held_out(config: EvalConfig, parts: Parts) -> list[Example]:
    """Returns the rows of the run's own data on which its models get their final scores."""
    rows = parts.test if config.split == "test" else parts.validation
    return fixed_sample(rows, config.test_rows)


def earlier_rows(config: EvalConfig) -> list[Example]:
    """Returns a sample of the test rows of `eval.earlier`, on which forgetting is reported."""
    return fixed_sample(_earlier_parts(config.earlier).test, _EARLIER_ROWS)


def earlier_validation_rows(config: EvalConfig) -> list[Example]:
    """Returns the rows of `eval.earlier` on which a tuned tagger must not lose to the one it began as."""
    parts = _earlier_parts(config.earlier)
    return fixed_sample(parts.validation or parts.test, _EARLIER_ROWS)  # Some sources have only test rows.


def _earlier_parts(source: str) -> Parts:
    try:
        return load_parts(DataConfig(source=source))
    except SopoError as error:
        raise type(error)(
            f"{error}\nIt is eval.earlier, which shows what training forgets; "
            "to do without, pass --eval.earlier ''"
        ) from None
