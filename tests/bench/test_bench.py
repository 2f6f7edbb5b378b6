import json

import pytest

from tests.support.runs import launch


@pytest.mark.slow
@pytest.mark.extra
def test_the_benchmark_runs_both_trainers_and_prints_only_json(tiny):
    sizes = ["--steps=1", "--prompt-tokens=300", "--short-tokens=4", "--trl-micro-batch=4"]
    result = launch("eval/bench.py", "--json", "--cases=short", "--model", tiny(), "--data=synthetic", *sizes)
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)["short"]
    assert report["sopo"]["sampled_tokens"] == report["trl"]["sampled_tokens"] == 8 * 4
    assert report["speedup"] == pytest.approx(report["trl"]["seconds"] / report["sopo"]["seconds"])
