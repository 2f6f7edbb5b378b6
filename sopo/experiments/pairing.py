"""Finds the runs of two systems that share a seed and a cold start, and so share their luck."""

from sopo.core.files import content_hash
from sopo.experiments.systems import Member, System


def partners(system: System, baseline: System) -> list[int] | None:
    """For each member of `system`, the place of its partner in `baseline`. None unless all pair off."""
    ours, theirs = list(map(_origin, system.members)), list(map(_origin, baseline.members))
    are_distinct = len(set(ours)) == len(ours) == len(theirs) > 1
    if None in ours or not are_distinct or set(ours) != set(theirs):
        return None
    return [theirs.index(origin) for origin in ours]


def _origin(member: Member) -> tuple[int, str] | None:
    """The run's seed, and what it began RL from. A reused cold start keeps its log, which so names it."""
    run = member.run
    if run is None or not (config := run.read_config()).train.steps:
        return None
    return config.seed, content_hash(run.sft_metrics) if run.sft_metrics.exists() else config.student.model
