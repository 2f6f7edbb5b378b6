import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sopo
from sopo.cli import main
from sopo.cli.commands import COMMANDS
from sopo.config import Config, settings
from sopo.config_files import load_config
from sopo.experiments.sweep import read_sweep
from sopo.models.card import ModelCard
from tests.support.examples import load
from tests.support.models import SMOLLM2
from tests.support.runs import ROOT

TUTORIAL, REFERENCE = ROOT / "docs/tutorial.md", ROOT / "docs/reference.md"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES += [ROOT / folder / "README.md" for folder in ("teacher", "data", "detector")]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def code_blocks(text):
    """Returns the language and the code of each fenced block."""
    return re.findall(r"^```(\w*)\n(.*?)^```", text, re.S | re.M)


def examples(language):
    """Returns the blocks in one language from every page but the tutorial, which has its own test."""
    blocks = [block for page in PAGES if page != TUTORIAL for block in code_blocks(page.read_text())]
    found = [code for kind, code in blocks if kind == language]
    assert found
    return found


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(errors="replace"), re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@each_page
def test_links_lead_somewhere(page):
    broken = []
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []


def test_the_pages_that_the_code_names_exist():
    patterns = ("sopo/**/*.py", "configs/**/*.toml", "eval/*.py", "Makefile", "pyproject.toml")
    texts = [path.read_text() for pattern in patterns for path in ROOT.glob(pattern)]
    named = {name for text in texts for name in re.findall(r"docs/\w+\.md", text)}
    assert named and [name for name in named if not (ROOT / name).exists()] == []


@each_page
def test_named_settings_exist(page):
    named = re.findall(rf"`(?:--)?((?:{'|'.join(Config.model_fields)})\.\w+)", page.read_text())
    known = {name for name, _, _ in settings()}
    assert [name for name in named if name not in known and not re.search(r"\.(json|py)", name)] == []


@each_page
def test_shown_commands_take_their_flags(page):
    shell = "".join(code for kind, code in code_blocks(page.read_text()) if kind == "sh")
    unknown = []
    for name, rest in re.findall(r"^sopo (\w+)([^#&|\n]*)", shell.replace("\\\n", ""), re.M):
        parser = COMMANDS[name].parser()
        known = {flag for action in parser._actions for flag in action.option_strings}
        if kind := parser.get_default("config_kind"):
            known |= {"--section.key", *(f"--{setting}" for setting, _, _ in settings(kind))}
        unknown += [f"{name} {flag}" for flag in re.findall(r"--[\w.-]+", rest) if flag not in known]
    assert unknown == []


def test_the_examples_work(tmp_path, tiny, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = shutil.copytree(tiny(), tmp_path / "runs/demo/model")
    ModelCard(prompt="{{ context }} {{ response }}", thinking=False, max_tokens=4).write(model)
    for code in examples("python"):
        exec(code.replace(SMOLLM2, str(model)).replace("Detector()", f"Detector({str(model)!r})"), {})
    for text in examples("toml"):
        (tmp_path / "example.toml").write_text(text)
        if "[variants]" in text:
            assert read_sweep(str(tmp_path / "example.toml"), tmp_path, {}, None, None, None).runs
        else:
            assert load_config(str(tmp_path / "example.toml")) != Config()


def test_the_public_api_is_documented():
    assert [name for name in sopo.__all__ if f"`{name}" not in REFERENCE.read_text()] == []


def test_the_map_names_files_that_exist():
    named = re.findall(r"`([\w/]+\.py)`", (ROOT / "docs/code.md").read_text())
    assert named and [name for name in named if not (ROOT / "sopo" / name).exists()] == []


@pytest.mark.parametrize("columns", ["40", "200"])
def test_the_reference_is_current(monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", columns)
    current_page = runpy.run_path(str(ROOT / "docs/write_reference.py"))["current_page"]
    assert REFERENCE.read_text("utf-8") == current_page(), "run `make reference`"


def run_tutorial_command(line, monkeypatch):
    """Runs one command in this process, with fewer steps and rows, and returns its exit code."""
    fewer = ["--sft.steps=100", "--train.steps=1", "--eval.test_rows=8", "--eval.validation_rows=8"]
    appended = {
        "train": fewer,
        "eval/ablate.py": [*fewer, "--train.prompts_per_step=8", "--rollout.group_size=4"],
        "eval/infer.py": ["--limit=8"],
    }
    program, *words = shlex.split(line, comments=True)
    words += appended.get(words[0], [])
    if program == "sopo":
        return main(words)
    assert program == "python"
    monkeypatch.setattr(sys, "argv", words)
    with pytest.raises(SystemExit) as ending:
        runpy.run_path(str(ROOT / words[0]), run_name="__main__")
    return ending.value.code


@pytest.mark.slow
def test_the_tutorial_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    after_installing = TUTORIAL.read_text().partition("## Train a student")[2]
    for kind, code in code_blocks(after_installing):
        if kind == "python":
            exec(code, {})
        elif kind == "sh" and code.startswith(("sopo ", "python ")):
            for line in code.splitlines():
                assert run_tutorial_command(line, monkeypatch) == 0, line
        elif kind == "sh":
            subprocess.run(["bash", "-ec", code], check=True)
    for prompt in ("question", "leak"):
        run = Path("runs/prompts", prompt, "seed-1")
        assert load_config(str(run / "config.toml")).teacher.style == f"prompts/{prompt}.txt"
        assert load(run / "metrics.jsonl")[0]["teacher_tokens"] > 0
    assert json.loads(Path("runs/first-eval/scores.json").read_text())["n"] == 8
