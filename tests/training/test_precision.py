"""What the precision `auto` means for a run on a CPU."""

import json

import pytest
import torch
from safetensors.torch import load_file

from sopo.config import Config
from sopo.engines import devices
from sopo.training.run.opening import auto_precision

pytestmark = pytest.mark.skipif(devices.has_gpu(), reason="on a GPU, auto is always bf16")


def use_cpu(monkeypatch, has_bf16):
    capabilities = dict(torch.cpu.get_capabilities()) | {"avx512_bf16": has_bf16, "amx_bf16": False}
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)


def saved_dtypes(run):
    return {weight.dtype for weight in load_file(run / "model/model.safetensors").values()}


@pytest.mark.parametrize(
    ("has_bf16", "width", "expected"), [(True, 512, "bf16"), (True, 128, "fp32"), (False, 4096, "fp32")]
)
def test_bf16_needs_the_instructions_and_a_wide_model(monkeypatch, has_bf16, width, expected):
    use_cpu(monkeypatch, has_bf16)
    assert devices.fastest_precision(width) == expected


def test_a_new_run_follows_its_recipe_and_leaves_vllm_in_fp32(tiny, monkeypatch):
    monkeypatch.setattr(devices, "_LEAST_WIDTH_FOR_BF16", 1)
    use_cpu(monkeypatch, True)
    student = {"model": str(tiny())}
    assert auto_precision(Config(student=student)) == "bf16"
    assert auto_precision(Config(student=student, sampler={"backend": "vllm"})) == "fp32"
    with devices.auto_on_cpu("fp32"):
        assert auto_precision(Config(student=student)) == "fp32"


@pytest.mark.parametrize(("began_with_bf16", "dtype"), [(True, torch.bfloat16), (False, torch.float32)])
def test_a_run_keeps_its_precision_on_another_machine(train, monkeypatch, began_with_bf16, dtype):
    monkeypatch.setattr(devices, "_LEAST_WIDTH_FOR_BF16", 1)
    use_cpu(monkeypatch, began_with_bf16)
    run = train(train__steps=1)[-1]
    assert saved_dtypes(run) == {dtype}
    if not began_with_bf16:  # Earlier releases did not record it.
        record = json.loads((run / "run.json").read_text())
        del record["cpu_precision"]
        (run / "run.json").write_text(json.dumps(record))

    use_cpu(monkeypatch, not began_with_bf16)
    assert train(train__steps=2)[0] == 0
    assert saved_dtypes(run) == {dtype}
    assert devices.dtype_of("auto") == torch.float32  # Detection is not affected.
