"""A data set, and its division by source into the parts that training uses."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from sopo.config import COLD_START_SHARE
from sopo.core.console import say
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.seeds import derive_seed

TEST_SHARE = 0.1  # of a file that marks no test rows


@dataclass(frozen=True)
class Parts:
    coldstart: list[Example]
    rl: list[Example]
    validation: list[Example]
    test: list[Example]


@dataclass(frozen=True)
class Dataset:
    train: list[Example]
    test: list[Example]
    hashes: dict[str, str]
    validation: list[Example] = field(default_factory=list)
    notes: dict[str, object] = field(default_factory=dict)  # labelling choices, for reports
    marks_splits: bool = True
    metric: str = "span_f1"  # the one that its published results use

    @property
    def provenance(self) -> dict[str, object]:
        return {"sha256": self.hashes, **self.notes}

    @property
    def identity(self) -> dict[str, str]:
        """What a resumed run must find unchanged: the hashes, and how many rows are left out.

        Earlier releases trained on those rows, so their runs must not go on as if nothing had changed.
        """
        left_out = self._count_left_out()
        return self.hashes | ({"rows left out": str(left_out)} if left_out else {})

    def only(self, tasks: Sequence[str]) -> "Dataset":
        """Returns the data set with only these tasks, or with all if none is named."""
        if not tasks:
            return self
        present = sorted({example.task for example in self.train + self.validation + self.test})
        if unknown := [task for task in tasks if task not in present]:
            raise InputError(f"the data has no task {unknown[0]}; it has {', '.join(present) or 'none'}")
        train, validation, test = (
            [example for example in part if example.task in tasks]
            for part in (self.train, self.validation, self.test)
        )
        return replace(self, train=train, validation=validation, test=test)

    def parts(self, validation_share: float, cold_start_share: float = COLD_START_SHARE) -> Parts:
        """Divides the rows into the four parts, so that no two parts share a source."""
        if left_out := self._count_left_out():
            say(f"Leaving out {left_out:,} training or validation rows, since their sources are held out")
        train, validation = self._apart()
        test = self.test
        if not test:
            test, train = _take_sources(train, TEST_SHARE)
        if not validation:
            validation, train = _take_sources(train, validation_share)
        coldstart, rl = _take_sources(train, cold_start_share)
        return Parts(coldstart, rl, validation, test)

    def _apart(self) -> tuple[list[Example], list[Example]]:
        """Returns the training and the validation rows whose sources are in no later split."""
        validation = _without_sources_of(self.test, self.validation)
        return _without_sources_of(self.test + validation, self.train), validation

    def _count_left_out(self) -> int:
        train, validation = self._apart()
        return len(self.train) + len(self.validation) - len(train) - len(validation)


def _without_sources_of(held_out: list[Example], examples: list[Example]) -> list[Example]:
    sources = {example.source_id for example in held_out}
    return [example for example in examples if example.source_id not in sources]


def _take_sources(examples: list[Example], share: float) -> tuple[list[Example], list[Example]]:
    """Returns the rows of `share` of each task's sources, and the rest, whatever their order."""
    task_of = {e.source_id: e.task for e in sorted(examples, key=lambda example: example.task)}
    taken: set[str] = set()
    for task in set(task_of.values()):
        sources = sorted((source for source in task_of if task_of[source] == task), key=derive_seed)
        count = round(share * len(sources))
        if share > 0:
            count = max(count, 1)
        taken.update(sources[: min(count, len(sources) - 1)])  # one source is always left
    return [e for e in examples if e.source_id in taken], [e for e in examples if e.source_id not in taken]


def fixed_sample(examples: list[Example], size: int) -> list[Example]:
    """Returns the same `size` rows every time, or all the rows if `size` is 0.

    It takes whole sources, so that the rows share their contexts.
    """
    if not size or size >= len(examples):
        return examples
    order = sorted(examples, key=lambda example: (derive_seed("sample", example.source_id), example.id))
    chosen = {example.id for example in order[:size]}
    return [example for example in examples if example.id in chosen]
