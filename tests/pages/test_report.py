import json
import re
import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from sopo import Span
from sopo.core.files import read_record, write_record
from sopo.experiments.report.dialogues import MOST_DIALOGUES
from sopo.training.run.folder import RunFolder
from tests.support.browser import fits_the_width, is_in_sight, visit
from tests.support.examples import BRIDGE, load, save
from tests.support.reports import write_data, write_run

pytestmark = pytest.mark.slow

MARKUP = "🙂</script><script>document.title='x'</script><img src=x onerror=alert(1)>"
RL = {"base": 0, "sft": 13, "final": 26}


@pytest.fixture
def data(tmp_path):
    return write_data(tmp_path / "data.jsonl")


@pytest.fixture
def report(sopo, tmp_path):
    def report(*words):
        assert sopo("report", *words, "--out", tmp_path / "report.html")[0] == 0
        return tmp_path / "report.html"

    return report


def table(page, title):
    """Returns a table's rows by their first cell, each with its cells by their heading."""
    rows = page.locator(f"h2:text-is('{title}') + div tr")
    header, *body = rows.evaluate_all(
        "(rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent))"
    )
    header = [name.replace("\u00a0", " ") for name in header]
    assert len(set(header)) == len(header)
    return {cells[0]: dict(zip(header, cells, strict=True)) for cells in body}


def ending_in_red(start):
    return replace(BRIDGE, response=f"{start} red", spans=(Span(len(start) + 1, len(start) + 4),))


def test_markup_in_a_run_stays_text_and_its_tables_and_curves_are_exported(profile, report, data, tmp_path):
    run = write_run(tmp_path / "run", data, RL, steps=2, example=ending_in_red(MARKUP))
    exports = tmp_path / "export"
    page = visit(profile, report(f"<script>$x$={run.path}", "--export", exports))
    assert (page.locator("img, link").count(), page.locator("script").count()) == (0, 3)
    expect(page.locator("dd.response").first).to_have_text(MARKUP + " red")
    expect(page.locator("dd.response").first.locator("mark.gold")).to_have_text(["red"])
    assert table(page, "Scores")["after RL"]["recovered %"] == "50.00"
    assert {"scores.md", "slices.csv", "costs.tex"} <= {path.name for path in exports.iterdir()}
    assert "&lt;script&gt;$x$" in (exports / "curves-flops.svg").read_text()
    assert "Recovery after a hint" in (exports / "curves-steps.svg").read_text()
    assert (exports / "curves-flops.pdf").read_bytes().startswith(b"%PDF")


def test_an_unfinished_run_of_632_steps_reads_few_rollouts(report, data, tmp_path, monkeypatch):
    run = write_run(tmp_path / "run", data, RL, steps=632)
    run.summary.unlink()
    read, steps = RunFolder.read_rollouts, []
    monkeypatch.setattr(RunFolder, "read_rollouts", lambda self, step: steps.append(step) or read(self, step))
    page = report(run.path).read_text()
    assert (len(steps), steps[0], steps[-1], "is not finished" in page) == (8, 1, 632, True)
    dialogues = json.loads(re.search(r'id="dialogues">(.*?)</script>', page, re.S)[1])
    assert len(dialogues) <= MOST_DIALOGUES
    assert {"recovered", "turn limit"} <= {dialogue["ending"] for dialogue in dialogues}


def test_a_tuned_model_shows_its_gain_and_only_charts_with_data(profile, report, data, tmp_path):
    run = write_run(tmp_path / "run", data, {"base": 2, "sft": 26})
    page = visit(profile, report(run.path))
    expect(page.locator("#finding")).to_contain_text(re.compile(r"helped.* 7\.69 to 100\.00"))
    assert table(page, "Scores")["trained model"]["difference"] == "+92.31"
    expect(page.locator("figcaption")).to_have_text(["Loss, by supervised step"])
    assert "cold start" not in page.locator("body").inner_text()

    write_record(run.summary, read_record(run.summary) | {"shortfall": "case F1 fell to 12.34"})
    page = visit(profile, report(run.path))
    expect(page.locator("#finding")).to_contain_text("did not beat")
    expect(page.locator("#details")).to_contain_text("12.34")


def test_a_test_of_one_conversation_is_called_too_small(report, data, tmp_path):
    save(data, [row | {"source_id": row["split"]} for row in load(data)])
    page = report(write_run(tmp_path / "run", data, {"base": 2, "sft": 26}).path).read_text()
    assert re.search(r'id="finding">[^<]*too small[^<]* 7\.69 to 100\.00', page)


def test_a_seed_without_an_rl_step_hides_nothing_of_its_system(profile, report, data, tmp_path):
    write_run(tmp_path / "system/seed-1", data, RL, steps=3, seed=1)
    write_run(tmp_path / "system/seed-2", data, {}, steps=3, seed=2)
    page = visit(profile, report(f"ours={tmp_path / 'system'}"))
    expect(page.locator(".notice")).to_contain_text(["seed-2"])
    expect(page.locator("#steps figcaption", has_text="Reward").first).to_be_visible()
    assert table(page, "Cost of a run")["ours"]["steps"] == "3"
    expect(page.locator("article h3").first).to_contain_text("ours, seed-1")


def test_filters_and_cards_agree_after_coming_back(profile, report, data, tmp_path):
    page = visit(profile, report(write_run(tmp_path / "run", data, RL, steps=2).path))
    page.locator("#ending").select_option("recovered")
    expect(page.locator("article")).to_have_count(2)
    page.goto("about:blank")
    page.go_back()
    expect(page.locator("article")).to_have_count(2 if page.locator("#ending").input_value() else 8)


def test_the_marks_of_a_long_response_are_in_no_scroll_box(profile, report, data, tmp_path):
    example = ending_in_red("The bridge is long and wide. " * 200)
    page = visit(profile, report(write_run(tmp_path / "run", data, RL, steps=1, example=example).path))
    mark = page.locator("dd.response mark").first
    page.evaluate("(top) => scrollBy(0, top - 100)", mark.bounding_box()["y"])
    assert is_in_sight(mark)


def test_dialogues_are_found_by_step_and_ending_with_copies_folded(profile, report, data, tmp_path):
    page = visit(profile, report(write_run(tmp_path / "run", data, RL, steps=32).path))
    cards = page.locator("article")
    page.locator("#step").select_option("28")
    expect(cards).to_have_count(4)
    expect(cards.filter(has_text="solved at once")).to_contain_text("3 episodes")
    page.locator("#ending").select_option("failed")
    expect(cards).to_have_count(2)
    page.locator("#search").fill("turn limit")
    expect(cards.locator("h3")).to_contain_text(["step 28"])
    expect(cards).to_have_count(1)


def test_the_page_says_which_dialogues_it_lacks_and_any_step_can_be_asked_for(
    profile, report, sopo, data, tmp_path, monkeypatch
):
    run = write_run(tmp_path / "run", data, RL, steps=60)
    page = visit(profile, report(run.path))
    expect(page.locator("#coverage")).to_contain_text(re.compile("8 of the 60 .* --step", re.S))
    expect(page.locator("#step option", has_text="28")).to_have_count(0)

    monkeypatch.setattr("sopo.experiments.report.dialogues.MOST_DIALOGUES", 3)
    page = visit(profile, report(run.path, "--step", 28))
    expect(page.locator("article h3")).to_contain_text(["step 28"] * 3)
    expect(page.locator("#coverage")).to_contain_text("3 of their 4")
    code, _, errors = sopo("report", run.path, "--step", 61, "--out", tmp_path / "other.html")
    assert (code, "60" in errors, (tmp_path / "other.html").exists()) == (2, True, False)


def test_the_report_opens_with_its_finding_and_has_one_scale(profile, report, data, tmp_path):
    for seed in (1, 2):
        write_run(tmp_path / f"ours/seed-{seed}", data, RL, steps=2, seed=seed)
    page = visit(profile, report(f"ours={tmp_path / 'ours'}"))
    expect(page.locator("#finding")).to_contain_text(re.compile(r"RL helped.* 50\.00 to 100\.00"))
    assert table(page, "Scores")["cold start"]["runs"] == "2"
    assert "ours" in table(page, "Cost of a run")  # which also checks that no two columns share a name
    expect(page.locator("#terms dt", has_text="Holm p")).to_have_count(1)
    for title in ("Validation span F1", "First-turn F1"):
        expect(page.locator("#steps figure", has_text=title).locator("text.y").last).to_have_text("100")
    page.locator("#ending").select_option("recovered")
    expect(page.locator("article").first.locator("dt.turn")).to_have_text(
        ["Turn 1 (F1: 0)", "Turn 2 (F1: 100)"]
    )
    page.locator("#ending").select_option("no teacher")
    expect(page.locator("article .note").first).to_contain_text("no hint")


@pytest.mark.parametrize(
    ("right", "finding"), [(26, "“new” beats “old”"), (0, "“old” is the best"), (14, "No system clearly")]
)
def test_systems_are_ranked_only_beyond_chance(report, data, tmp_path, right, finding):
    old = write_run(tmp_path / "old", data, {"sft": 13})
    new = write_run(tmp_path / "new", data, {"sft": right})
    assert finding in report(f"old={old.path}", f"new={new.path}").read_text()


def test_a_missing_model_or_data_file_is_named(profile, report, data, tmp_path):
    run = write_run(tmp_path / "run", data, RL, steps=1)
    shutil.rmtree(run.model)
    page = visit(profile, report(run.path))
    expect(page.locator(".notice")).to_contain_text([str(run.model)])
    assert table(page, "Scores")["after RL"]["span F1"] == "100.00"

    moved = data.rename(tmp_path / "moved.jsonl")
    expect(visit(profile, report(run.path)).locator(".notice").last).to_contain_text(f"{data} is missing")
    assert "after RL" in table(visit(profile, report(run.path, "--data", moved)), "Scores")


def test_charts_and_long_names_fit_a_phone(phone, report, data, tmp_path):
    runs = [write_run(tmp_path / name, data, RL, steps=2) for name in "ab"]
    page = visit(phone, report(*(f"{run.path.name * 90}={run.path}" for run in runs)))
    assert fits_the_width(page)
    boxes = [chart.bounding_box() for chart in page.locator("#steps figure").all()]
    assert len(boxes) > 10 and all(box["width"] > 300 and box["x"] + box["width"] <= 390 for box in boxes)
    page.locator("#by-flops").check()
    expect(page.locator("#flops figure").first).to_be_visible()
    expect(page.locator("#steps")).to_be_hidden()
