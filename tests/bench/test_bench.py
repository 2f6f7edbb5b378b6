import json

import pytest

from tests.support.models import write_tagger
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


@pytest.mark.slow
@pytest.mark.extra
def test_the_detection_case_gives_both_sides_the_same_work(tmp_path):
    sizes = ["--detection-rows=4", "--detection-tokens=600", "--data=synthetic"]
    result = launch(
        "eval/bench.py", "--json", "--cases=detection", "--tagger", write_tagger(tmp_path), *sizes
    )
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)["detection"]
    assert report["agreement"] > 0.99 and report["speedup_at_600"] > 0
