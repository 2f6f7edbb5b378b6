import json
import os
import shutil
import sys

import pytest

from sopo.selftest.suite import CHECKS
from tests.support.runs import ROOT, run_process
from tests.support.serving import ENVIRONMENT, IN_PROCESS

pytestmark = pytest.mark.slow


@pytest.fixture
def python(tmp_path):
    """Runs Python offline on a copy of the package, in which `fault` replaces one text with another."""

    def run(*words, fault=(), **variables):
        copy = shutil.copytree(ROOT / "sopo", tmp_path / "sopo")
        for name in ("configs", "teacher", "tests"):
            (tmp_path / name).symlink_to(ROOT / name)
        if fault:
            path, old, new = fault
            assert (copy / path).read_text().count(old) == 1
            (copy / path).write_text((copy / path).read_text().replace(old, new))
        places = dict.fromkeys(("HF_HOME", "XDG_CACHE_HOME", "TMPDIR", "PYTHONPATH"), str(tmp_path))
        return run_process([sys.executable, "-P", *words], os.environ | places | variables, timeout=590)

    return run


def statuses(done):
    return {result["check"]: result["status"] for result in json.loads(done.stdout)["checks"]}


@pytest.mark.extra
def test_every_check_passes_offline(python):
    done = python("-m", "sopo", "selftest", "--json")
    assert (done.returncode, statuses(done)) == (0, dict.fromkeys(CHECKS, "ok") | {"vllm": "left out"})


def test_a_fault_in_attention_is_named_and_the_other_checks_still_run(python, tmp_path):
    fault = ("engines/attention.py", "shape[0] + 1)", "shape[0] + 2)")  # a token sees the next one
    done = python(
        "-m", "sopo", "selftest", "--json", "--checks", "attention", "sampler", "memory", fault=fault
    )
    assert statuses(done).items() >= {
        "attention": "failed",
        "memory": "ok",
    }.items() and "sampler" in statuses(done)
    assert done.returncode == 1 and "the self-test failed: attention" in done.stderr
    assert json.loads((tmp_path / "sopo/speeds.json").read_text())["flops"] > 0


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (("engines/sampling/sampler.py", "ours.pop(name).data = weight", "ours.pop(name)"), "stale weights"),
        (
            ("engines/learning/learner.py", "load_lr_scheduler_states=False", "load_module_only=True"),
            "resumed run's",
        ),
        (
            (
                "engines/learning/learner.py",
                "        self.model, self.config,",
                "        exit(3)\n        _, _,",
            ),
            "code 3",
        ),
    ],
)
def test_a_fault_in_training_is_named(python, fault, cause):
    done = python("-m", "sopo", "selftest", "--checks", "zero-0", fault=fault, WORLD_SIZE="16", RANK="3")
    assert done.returncode == 1 and done.stdout.startswith("FAIL") and cause in done.stdout


@pytest.mark.vllm
@pytest.mark.parametrize("faulty", [True, pytest.param(False, marks=pytest.mark.extra)])
def test_the_vllm_check_tells_whether_weights_arrive(python, tmp_path, faulty):
    code = "import pathlib, sopo.selftest.learning as l\n"
    code += f"print(l.with_vllm({IN_PROCESS!r}, pathlib.Path({str(tmp_path / 'out')!r})))"
    fault = (
        "engines/sampling/vllm_engine.py",
        'self._engine.collective_rpc("reload_weights", kwargs=source)',
        "pass",
    )
    done = python("-c", code, fault=fault * faulty, **ENVIRONMENT)
    assert ("stale weights" in done.stderr, "status='ok'" in done.stdout) == (faulty, not faulty), done.stderr
