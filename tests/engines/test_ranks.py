import pytest

from tests.support.examples import load
from tests.support.runs import launch


@pytest.mark.slow
def test_a_ranks_error_ends_the_job_and_a_slow_rank_trips_no_time_out(guesser, tmp_path):
    def run(fault, launcher="fork"):
        words = [fault, "train", guesser, "--learner.zero_stage=3", "--out", tmp_path / "run"]
        return launch("tests/engines/faulty_rank.py", *words, ranks=2, launcher=launcher)

    failed = run("error", "deepspeed")
    assert failed.returncode != 0
    assert "sopo: rank 1 failed" in failed.stderr and "MemoryError: no room" in failed.stderr
    resumed = run("slow")
    assert resumed.returncode == 0, resumed.stderr
    assert "step-000002" in resumed.stderr and (tmp_path / "run.waiting").exists()
    assert [line["step"] for line in load(tmp_path / "run/metrics.jsonl")] == [1, 2, 3]
