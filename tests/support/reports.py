"""Writes the folder that a run would leave, without training."""

from dataclasses import asdict

from sopo.config_files import load_config, write_config
from sopo.core.answer import format_answer
from sopo.core.files import FORMAT_VERSION, write_record
from sopo.data.sources import load_dataset
from sopo.rl.stats import rollout_stats
from sopo.rl.trajectory import Ending, Feedback, Group, Trajectory, Turn
from sopo.training.run.folder import RunFolder, log_step
from tests.support.examples import BRIDGE, row, save

TEST_ROWS = 26


def write_data(path):
    """A labelled file in which every row has one span, and its own source."""
    splits = ["test"] * TEST_ROWS + ["train"] * 10
    return save(path, [row(str(n), source_id=str(n), split=split) for n, split in enumerate(splits)])


def write_run(path, data, right, steps=0, example=BRIDGE, **settings):
    """`right` says how many test rows each stage gets right. On the others it marks the wrong text."""
    run = RunFolder(path)
    write_record(path / "run.json", {"identity": {}})
    settings = {"data.source": str(data), "train.steps": steps, **settings}
    write_config(path / "config.toml", load_config("demo", settings))
    run.sft_model.mkdir(parents=True)
    for step in (1, 2, 3):
        log_step(run.sft_metrics, {"step": step, "loss": 1 / step})
    for stage, count in right.items():
        _write_evaluation(path / "eval" / stage, data, count)
    if ("final" if steps else "sft") not in right:  # it is still in its cold start
        return run
    for step in range(1, steps + 1):
        groups = [_group(example)]
        costs = {"flops": 1e9, "flops_computed": 2e9, "seconds": 36, "devices": 1}
        run.record_step(groups, {"step": step, **asdict(rollout_stats(groups)), **costs})
        log_step(run.validation, {"step": step, "span": {"f1": step / steps}})
    run.model.mkdir()
    write_record(run.summary, {"steps": steps, "model_step": steps})
    return run


def _write_evaluation(folder, data, right):
    write_record(folder / "scores.json", {"data": {"sha256": load_dataset(str(data)).hashes}})
    spans = [[21, 25]] * right + [[0, 4]] * (TEST_ROWS - right)
    rows = [{"format_version": FORMAT_VERSION, "id": str(n), "spans": [span]} for n, span in enumerate(spans)]
    save(folder / "predictions.jsonl", rows)


def _group(example):
    """Three episodes are solved at once, one recovers, one runs out of turns, and one gets no hint."""

    def turn(is_right, hint=None):
        text = format_answer(example.quotes if is_right else [])
        return Turn([], [1], [0.0], text, score=float(is_right), feedback=hint and Feedback(hint))

    hinted = turn(False, "When did it open?")
    trajectories = [
        *[Trajectory([turn(True)], Ending.SOLVED, reward=1)] * 3,
        Trajectory([hinted, turn(True)], Ending.SOLVED, reward=0.5),
        Trajectory([hinted, turn(False)], Ending.TURN_LIMIT),
        Trajectory([turn(False)], Ending.NO_TEACHER),
    ]
    return Group(example, [0], trajectories)
