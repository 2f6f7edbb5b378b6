import json

import pytest

from tests.support.runs import launch


@pytest.mark.slow
def test_the_benchmark_runs_both_trainers_and_prints_only_json(tiny):
    sizes = ["--steps=1", "--prompt-tokens=300", "--short-tokens=4", "--long-tokens=16", "--data=synthetic"]
    sizes += ["--trl-micro-batch=4"]
    result = launch("eval/bench.py", "--json", "--model", tiny(), "--long-model", tiny("llama"), *sizes)
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    for case, tokens in (("short", 4), ("long", 16)):
        ours, theirs = report[case]["sopo"], report[case]["trl"]
        assert ours["sampled_tokens"] == theirs["sampled_tokens"] == 8 * tokens
        assert report[case]["speedup"] == pytest.approx(theirs["seconds"] / ours["seconds"])
