import json
import re
import shutil
from html.parser import HTMLParser

import pytest

from sopo.experiments.report.dialogues import MOST_DIALOGUES
from sopo.training.run.folder import RunFolder
from tests.support.examples import load, save

ATTACK = "🙂</script><script>document.title='x'</script><img src=x onerror=alert(1)>"


class Tags(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.found = []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.found.append((tag, dict(attributes)))


@pytest.fixture
def run(train):
    return train(train__steps=2)[2]


def dialogues(page):
    return json.loads(re.search(r'id="dialogues">(.*?)</script>', page, re.S)[1])


def test_markup_in_a_run_stays_text_and_the_page_needs_nothing_else(sopo, run, tmp_path):
    groups = load(run / "rollouts/step-000001.jsonl")
    for group in groups:
        group["example"] |= {"response": ATTACK + " red", "spans": [[len(ATTACK) + 1, len(ATTACK) + 4]]}
    save(run / "rollouts/step-000001.jsonl", groups)
    options = ["--out", tmp_path / "r.html", "--export", tmp_path / "export"]
    assert sopo("report", f"<script>$x$={run}", *options)[0] == 0
    page = (tmp_path / "r.html").read_text()
    tags = Tags(page).found
    assert [tag for tag, _ in tags if tag in ("script", "img", "link")] == ["img", "img", "script", "script"]
    assert all(attributes["src"].startswith("data:") for _, attributes in tags if "src" in attributes)
    marks = next(dialogue for dialogue in dialogues(page) if dialogue["step"] == 1)["turns"][0]["marks"]
    assert "".join(text for text, _ in marks) == ATTACK + " red"
    assert [text for text, kind in marks if "gold" in kind] == ["red"]
    assert "&lt;script&gt;$x$" in (tmp_path / "export/curves-flops.svg").read_text()
    assert {"scores.md", "slices.csv", "costs.tex"} <= {path.name for path in (tmp_path / "export").iterdir()}
    assert (tmp_path / "export/curves-flops.pdf").read_bytes().startswith(b"%PDF")
    assert (
        "recovered %" in page
        and "Recovery after a hint" in (tmp_path / "export/curves-steps.svg").read_text()
    )


def test_an_unfinished_run_of_632_steps_reads_few_rollouts(sopo, run, tmp_path, monkeypatch):
    line, read, steps = load(run / "metrics.jsonl")[0], RunFolder.read_rollouts, []
    save(run / "metrics.jsonl", [line | {"step": step} for step in range(1, 633)])
    for step in range(3, 633):
        shutil.copy(run / "rollouts/step-000001.jsonl", run / f"rollouts/step-{step:06}.jsonl")
    (run / "summary.json").unlink()
    monkeypatch.setattr(RunFolder, "read_rollouts", lambda self, step: steps.append(step) or read(self, step))
    assert sopo("report", run, "--out", tmp_path / "r.html")[0] == 0
    page = (tmp_path / "r.html").read_text()
    assert (len(steps), steps[0], steps[-1], "is not finished" in page) == (8, 1, 632, True)
    assert len(dialogues(page)) <= MOST_DIALOGUES
    assert {"recovered", "failed"} <= {kind for dialogue in dialogues(page) for kind in dialogue["kinds"]}
