import os
import re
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
def test_the_wheel_carries_its_configs_prompts_and_detector(tmp_path):
    subprocess.run([sys.executable, "-m", "uv", "build", "--wheel", "--out-dir", tmp_path, ROOT], check=True)
    ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    output = subprocess.check_output([sys.executable, "-c", CHECK], cwd=tmp_path, env=environment, text=True)
    for name in ("experiments/report/page.js", "core/pages/base.html", "shipped/configs/judge/claims.txt"):
        assert (tmp_path / "site/sopo" / name).exists()
    assert (tmp_path / "site/sopo/shipped/detector/adapter_model.safetensors").stat().st_size < 25e6
    example = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[0]
    printed = subprocess.check_output(
        [sys.executable, "-c", example], cwd=tmp_path, env=environment, text=True
    )
    wrong, right = printed.splitlines()
    assert wrong.startswith("hallucinated") and "closed" in wrong and "contradicted" in wrong
    assert right == "clean []"
    shipped = tmp_path / "site" / "sopo" / "shipped"
    assert output.splitlines() == [f"{shipped}/configs/prompts/brief.txt", f"{shipped}/teacher/socratic.txt"]
