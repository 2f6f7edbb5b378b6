"""The Dockerfile's steps, in a new virtual environment in place of its image."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib

import httpx2
import pytest

from tests.support.runs import ROOT


def test_the_servers_packages_are_the_projects_own():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    declared = settings["project"]["dependencies"] + settings["project"]["optional-dependencies"]["serve"]
    assert set(settings["dependency-groups"]["server"]) < set(declared)


@pytest.mark.slow
@pytest.mark.extra
def test_the_steps_give_a_server_without_torch_in_under_400_mb(tmp_path):
    (tmp_path / "source").mkdir()
    for name in re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.M):
        copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
        copy(ROOT / name, tmp_path / "source" / name)
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "image"], check=True)
    environment = os.environ | {"PATH": f"{tmp_path}/image/bin:/usr/bin:/bin", "PYTHONPATH": ""}
    for step in re.findall(r"^RUN (.+)", (ROOT / "Dockerfile").read_text(), re.M):
        subprocess.run(step, shell=True, check=True, cwd=tmp_path, env=environment)

    [packages] = tmp_path.glob("image/lib/*/site-packages")
    megabytes = sum(file.stat().st_size for file in packages.rglob("*") if file.is_file()) / 1e6
    print(f"The packages take {megabytes:.0f} MB")
    assert megabytes < 400 and not (packages / "torch").exists()
    [entry] = re.findall(r"^ENTRYPOINT (.+)", (ROOT / "Dockerfile").read_text(), re.M)
    command = [*json.loads(entry), "--host=127.0.0.1", "--port=0"]
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            address = server.stderr.readline().split()[-1]
            assert address.startswith("http://127.0.0.1:")
            responses = ["It opened in 1987.", "Le moulin est fermé depuis la fin de la guerre."]
            rows = [{"context": "It opened in 1978.", "response": response} for response in responses]
            with httpx2.Client(base_url=address, timeout=60, trust_env=False) as client:
                found = client.post("/detect", json=rows).json()
                assert [each["status"] for each in found] == ["hallucinated", "error"]
                assert all(client.get(path).is_success for path in ("/", "/health", "/metrics"))
        finally:
            server.terminate()
