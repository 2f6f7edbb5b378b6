import os
import subprocess
import sys
import warnings

import pytest
import torch

from sopo import SopoError
from sopo.engines import devices


def test_a_driver_that_is_too_old_is_an_error(monkeypatch):
    def refuse():
        warnings.warn(
            "CUDA initialization: The NVIDIA driver on your system is too old. Update", stacklevel=1
        )
        return False

    monkeypatch.setattr(torch.cuda, "is_available", refuse)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(SopoError, match=r"driver on your system is too old\).*needs a driver for CUDA"):
        devices.has_gpu.__wrapped__()


def test_a_gpu_that_no_library_reaches_is_an_error_unless_hidden(monkeypatch, tmp_path):
    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr("sopo.core.gpu_files._DEVICE_FILES", tmp_path)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert not devices.has_gpu.__wrapped__()
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    with pytest.raises(SopoError, match="CUDA does not start"):
        devices.has_gpu.__wrapped__()


def test_cudnn_attention_is_off():
    assert not torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.slow
def test_no_rank_of_a_cpu_test_sees_a_gpu(tmp_path):
    """Under DeepSpeed's launcher, which is slow to start, test_ranks.py checks the same."""
    from tests.support.runs import launch

    (tmp_path / "show.py").write_text("import os; assert os.environ['CUDA_VISIBLE_DEVICES'] == '-1'")
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "-1"
    assert launch(tmp_path / "show.py", ranks=2, launcher="torchrun").returncode == 0


ON_A_MAC = """
import torch
torch.backends.cuda.is_built = lambda: False
torch.mps.current_allocated_memory = lambda: 0  # by which DeepSpeed finds a Mac's GPU
from sopo.engines.learning.learner import deepspeed
assert deepspeed.get_accelerator().device_name() == "cpu"
"""


@pytest.mark.slow
def test_on_a_mac_deepspeed_stays_on_the_cpu_with_us(monkeypatch):
    monkeypatch.delenv("DS_ACCELERATOR")
    subprocess.run([sys.executable, "-c", ON_A_MAC], check=True)
