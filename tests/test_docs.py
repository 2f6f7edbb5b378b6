import re
import shutil

import pytest

import sopo
from sopo.config import Config, settings
from sopo.config_files import load_config
from sopo.experiments.sweep import read_sweep
from sopo.models.card import ModelCard
from tests.support.models import SMOLLM2
from tests.support.runs import ROOT

PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), ROOT / "teacher/README.md", ROOT / "data/README.md"]
PAGES.append(ROOT / "detector/README.md")


def blocks(language):
    found = [
        block for page in PAGES for block in re.findall(f"```{language}\n(.*?)```", page.read_text(), re.S)
    ]
    assert found
    return found


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_named_settings_exist(page):
    text = page.read_text()
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", text):
        target = (page.parent / path if path else page).read_text(errors="replace")
        headings = re.findall(r"^#+ (.*)", target.replace("'", ""), re.M)
        assert anchor in ["", *(heading.lower().replace(" ", "-") for heading in headings)]
    named = re.findall(rf"`(?:--)?((?:{'|'.join(Config.model_fields)})\.\w+)", text)
    assert {name for name in named if not re.search(r"\.(json|py)", name)} <= {
        key for key, _, _ in settings()
    }


def test_the_examples_work(tmp_path, tiny, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = shutil.copytree(tiny(), tmp_path / "runs/demo/model")
    ModelCard(prompt="{{ context }} {{ response }}", thinking=False, max_tokens=4).write(model)
    for code in blocks("python"):
        exec(code.replace(SMOLLM2, str(model)).replace("Detector()", f"Detector({str(model)!r})"), {})
    for text in blocks("toml"):
        (tmp_path / "example.toml").write_text(text)
        if "[variants]" in text:
            assert read_sweep(str(tmp_path / "example.toml"), tmp_path, {}, None, None, None).runs
        else:
            assert load_config(str(tmp_path / "example.toml")) != Config()


def test_the_public_api_is_documented():
    page = (ROOT / "docs/detection.md").read_text()
    assert [name for name in sopo.__all__ if f"`{name}" not in page] == []


def test_the_map_names_files_that_exist():
    files = [path.as_posix() for path in (ROOT / "sopo").rglob("*.py")]
    named = re.findall(r"`([\w/]+\.py)`", (ROOT / "docs/code.md").read_text())
    assert named and [name for name in named if not any(file.endswith(f"/{name}") for file in files)] == []
