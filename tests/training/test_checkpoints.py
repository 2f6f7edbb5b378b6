from types import SimpleNamespace

import pytest

from sopo.config import CheckpointConfig
from sopo.engines.ranks import join_ranks
from sopo.training.run.checkpoints import Checkpoints, Progress


@pytest.mark.parametrize(
    ("step_seconds", "save_seconds", "saved"),
    [
        (1, 1, [4, 8]),
        (200, 10, [1, 2, 3, 4, 5, 6, 7, 8]),
        (19, 1.5, [4, 5, 6, 7, 8]),
        (200, 60, [1, 4, 7, 8]),
    ],
    ids=["a signal has time to save", "slow steps", "slow with the save", "saving takes a tenth at most"],
)
def test_a_run_too_slow_to_save_on_a_signal_keeps_each_step(
    tmp_path, monkeypatch, step_seconds, save_seconds, saved
):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr("sopo.training.run.checkpoints.time", SimpleNamespace(monotonic=lambda: clock.now))

    def save(folder):
        folder.mkdir()
        clock.now += save_seconds

    learner = SimpleNamespace(ranks=join_ranks(), stage=0, save=save)
    checkpoints = Checkpoints(tmp_path, "step", CheckpointConfig(every=4, keep=8), learner)
    for step in range(1, 9):
        checkpoints.save_if_due(Progress(step=step), step_seconds)
    assert sorted(int(path.name[5:]) for path in tmp_path.iterdir()) == saved
