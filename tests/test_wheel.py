import os
import subprocess
import sys
from zipfile import ZipFile

import pytest

from tests.support.runs import ROOT

CHECK = """
import sopo
from sopo.config_files import load_config
from sopo.core.prompts import student_prompt
from sopo.teacher.llm import teacher_prompt
print(student_prompt(load_config("demo").student.prompt).origin, teacher_prompt("socratic").origin, sep="\\n")
"""


@pytest.mark.slow
def test_the_wheel_carries_its_configs_and_prompts(tmp_path):
    subprocess.run([sys.executable, "-m", "uv", "build", "--wheel", "--out-dir", tmp_path, ROOT], check=True)
    ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    output = subprocess.check_output([sys.executable, "-c", CHECK], cwd=tmp_path, env=environment, text=True)
    for name in ("experiments/report/page.js", "core/pages/base.html", "shipped/configs/judge/claims.txt"):
        assert (tmp_path / "site/sopo" / name).exists()
    shipped = tmp_path / "site" / "sopo" / "shipped"
    assert output.splitlines() == [f"{shipped}/configs/prompts/brief.txt", f"{shipped}/teacher/socratic.txt"]
