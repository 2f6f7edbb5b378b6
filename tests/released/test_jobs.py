"""`85b9f50/` holds jobs as that release left them, so never edit it."""

import shutil
from pathlib import Path

import pytest

from tests.released.jobs import ANSWERED, answer, commands


@pytest.mark.parametrize("job", commands(""))
def test_an_unfinished_job_resumes_without_paying_twice(sopo, endpoint, tmp_path, monkeypatch, job):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("85b9f50"), tmp_path / "stored"))
    endpoint.answer = answer
    code, _, errors = sopo(*commands(endpoint.url)[job].split())
    assert (code, len(endpoint.requests)) == (0, 6 - ANSWERED), errors
