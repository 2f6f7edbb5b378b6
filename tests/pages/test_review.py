import asyncio
import json
import re
import shutil
from collections import Counter

import pytest
from playwright.sync_api import expect, sync_playwright

from sopo import Detector, load_examples
from sopo.core.answer import format_answer
from sopo.detect.results import review
from tests.support.examples import load, save
from tests.support.models import write_encoder

RESPONSE = "🙂👩‍🔬 𝒜 Café\r\nopened in 1987 with 40 tables. It is blue."  # noqa: RUF001
ROW = {"id": "cafe", "contexts": ["It is green.", "🙂 The café opened in 1978."], "answer": RESPONSE}
CLEAN = {"id": "clean", "contexts": ["It is green."], "answer": "🙂 It is red."}
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]

# Where a text begins and ends on the screen.
EDGES = """([text]) => {
  const nodes = document.createTreeWalker(document.getElementById("response"), NodeFilter.SHOW_TEXT);
  const units = [];
  while (nodes.nextNode()) for (let at = 0; at < nodes.currentNode.length; at++) units.push([nodes.currentNode, at]);
  const start = document.getElementById("response").textContent.indexOf(text);
  return [start, start + text.length - 1].map((index, side) => {
    const [node, at] = units[index], range = new Range();
    range.setStart(node, at);
    range.setEnd(node, at + 1);
    const box = range.getBoundingClientRect();
    return [side ? box.right - 1 : box.left + 1, box.top + box.height / 2];
  });
}"""  # noqa: E501


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)


@pytest.fixture
def sopo(sopo):
    """Playwright leaves its event loop marked as running, and a command starts one of its own."""

    def run(*words):
        loop = asyncio._get_running_loop()
        asyncio._set_running_loop(None)
        try:
            return sopo(*words)
        finally:
            asyncio._set_running_loop(loop)

    return run


@pytest.fixture
def write(detect, tmp_path):
    def write(rows, *flags):
        source, page = save(tmp_path / "logs.jsonl", rows), tmp_path / "review.html"
        detect(source, "--report", page, *flags)
        return page

    return write


@pytest.fixture
def profile(browser):
    """Fails if a page raises an error, or asks the network for anything."""
    faults = []
    with browser.new_context() as context:
        context.on("weberror", lambda fault: faults.append(fault.error))
        context.on("console", lambda message: faults.append(message.text))
        context.on("request", lambda sent: sent.url.startswith("file:") or faults.append(sent.url))
        yield context
    assert faults == []


def visit(profile, path):
    page = profile.new_page()
    page.goto(path.as_uri())
    return page


def drag(page, text):
    start, end = page.evaluate(EDGES, [text])
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end)
    page.mouse.up()


def marks(page):
    return expect(page.locator("#response mark"))


def download(page, path):
    with page.expect_download(lambda file: file.suggested_filename == "reviewed.jsonl") as saved:
        page.keyboard.press("d")
    saved.value.save_as(path)
    return path


def rows_of(path):
    return json.loads(re.search(r'application/json">(.*?)</script>', path.read_text())[1])["rows"]


@pytest.mark.slow
def test_spans_after_emoji_are_edited_survive_a_reload_and_download_as_labels(profile, write, sopo, tmp_path):
    page = visit(profile, write([CLEAN, ROW, CLEAN | {"id": "unseen", "answer": "Green."}], "--limit", 2))
    marks(page).to_have_text(["1987", "40"])
    expect(page.locator("#context mark")).to_have_text(["🙂 The café opened in 1978."])
    drag(page, " in 1987")
    marks(page).to_have_text(["in 1987", "40"])
    drag(page, "blue")
    marks(page).to_have_text(["in 1987", "40", "blue"])
    page.get_by_label("Remove 40").click()
    page.reload()
    expect(page.locator("#progress")).to_have_text("1 of 2 reviewed")
    expect(page.locator("#response")).to_have_text(CLEAN["answer"])  # the first that is left
    assert [row["id"] for row in load(download(page, tmp_path / "first.jsonl"))] == ["cafe"]
    drag(page, "red")
    marks(page).to_have_text(["red"])
    page.keyboard.press("k")
    marks(page).to_have_text(["in 1987", "blue"])

    labels = download(page, tmp_path / "reviewed.jsonl")
    cafe, clean = load_examples(str(labels))
    assert (cafe.response, cafe.passages, cafe.quotes) == (RESPONSE, ROW["contexts"], ["in 1987", "blue"])
    assert (cafe.spans[0], clean.spans) == ((20, 27), ((8, 11),))
    assert {(row["labelled_by"], row["format_version"]) for row in load(labels)} == {("reviewer", 1)}
    assert sopo("prepare", labels, "--out", tmp_path / "parts")[0] == 0
    prepared = [row["spans"] for path in (tmp_path / "parts").iterdir() for row in load(path)]
    assert sorted(span["text"] for spans in prepared for span in spans) == ["blue", "in 1987", "red"]

    # The download needs two more sources beside it, to validate and to score.
    others = [
        load(labels)[1] | {"id": n, "source_id": f"other {n}", "split": n} for n in ("validation", "test")
    ]
    small = ["--student.model", write_encoder(tmp_path / "encoder"), "--sft.learning_rate=1e-2"]
    small += ["--eval.earlier="]
    small += ["--sft.epochs=60", "--lora.rank=0", "--learner.frozen_layers=0", "--out", tmp_path / "run"]
    assert sopo("train", "tune", "--data.source", save(labels, load(labels) + others), *small)[0] == 0
    found = Detector(tmp_path / "run/model", threshold=0.5).detect(ROW["contexts"], RESPONSE)
    assert [span.text for span in found.spans] == ["in 1987", "blue"]


@pytest.mark.slow
def test_keys_alone_reject_undo_mark_and_accept(profile, write, tmp_path):
    page = visit(profile, write([ROW, CLEAN]))

    def press(keys):
        for key in keys.split():
            page.keyboard.press(key)

    press("r r")
    expect(page.locator("#hint")).to_contain_text("Nothing is flagged")  # which must not count as faithful
    expect(page.locator("#progress")).to_have_text("1 of 2 reviewed")
    press("u")
    expect(page.locator("#state")).to_have_text("not reviewed")
    press("x e z Backspace Control+End ArrowLeft Control+Shift+ArrowLeft m")
    marks(page).to_have_text(["40", "blue"])
    assert page.locator("#response").text_content() == RESPONSE
    press("a a")
    found = load_examples(str(download(page, tmp_path / "reviewed.jsonl")))
    assert [example.quotes for example in found] == [["40", "blue"], []]


@pytest.mark.slow
def test_other_data_and_other_tabs_never_overwrite_a_decision(profile, write):
    first, second = (visit(profile, write([ROW, CLEAN])) for _ in range(2))
    first.keyboard.press("r")
    expect(second.locator("#state")).to_have_text("rejected")
    second.keyboard.press("j")
    second.keyboard.press("a")
    other = visit(profile, write([ROW | {"answer": "In 1990."}]))  # the same id, at the same address
    expect(other.locator("#progress")).to_have_text("0 of 1 reviewed")
    other.keyboard.press("a")
    grown = visit(profile, write([CLEAN, ROW | {"id": "new", "answer": "In 1."}, ROW]))
    expect(grown.locator("#progress")).to_have_text("2 of 3 reviewed")
    expect(grown.locator("#response")).to_have_text("In 1.")


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["closing", "time", "the last row"])
def test_decisions_reach_a_file_unasked_and_outlive_the_site_data(profile, write, tmp_path, ending):
    profile.clock.install()
    path = write([ROW, CLEAN])
    page = visit(profile, path)
    page.on("dialog", lambda question: question.dismiss())
    page.keyboard.press("r")
    with page.expect_download() as saved:
        if ending == "closing":
            page.close(run_before_unload=True)
        elif ending == "time":
            page.clock.fast_forward("05:00")
        else:
            page.keyboard.press("a")
    saved.value.save_as(file := tmp_path / saved.value.suggested_filename)
    assert load(file)[0].items() >= {"id": "cafe", "spans": [], "labelled_by": "reviewer"}.items()

    page.evaluate("localStorage.clear()")
    page = visit(profile, path)
    expect(page.locator("#progress")).to_have_text("0 of 2 reviewed")
    by_a_model = save(tmp_path / "model.jsonl", [load(file)[0] | {"labelled_by": "model:judge"}])
    page.locator("#files").set_input_files(by_a_model)
    expect(page.locator("#hint")).to_have_text(
        "Decisions loaded: 0. Not saved by a review page: model.jsonl."
    )
    page.locator("#files").set_input_files(file)
    expect(page.locator("#progress")).to_have_text(f"{len(load(file))} of 2 reviewed")
    page.keyboard.press("k")
    expect(page.locator("#state")).to_have_text("rejected")


@pytest.mark.slow
def test_a_browser_that_cannot_store_says_so_and_still_downloads(profile, write, tmp_path):
    profile.add_init_script("Storage.prototype.setItem = () => { throw new Error('full') }")
    page = visit(profile, write([ROW]))
    page.keyboard.press("a")
    expect(page.locator("#unsaved")).to_be_visible()
    assert len(load(download(page, tmp_path / "reviewed.jsonl"))) == 1


@pytest.mark.slow
def test_on_a_phone_text_stays_text_and_a_flag_needs_a_mark(profile, write, endpoint):
    text = "</script><img src=x onerror=alert()><!-- " + "long" * 60
    endpoint.answer = lambda request: text + format_answer(["<i>elsewhere</i>"])
    page = visit(
        profile, write([{"id": text, "question": text, "context": text, "response": text}, {"id": text}])
    )
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.locator("img, i").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.locator("#accept").click()
    expect(page.locator("#hint")).to_contain_text("This flag has no mark")
    page.evaluate("getSelection().selectAllChildren(document.getElementById('row'))")
    page.locator("#mark").click()
    marks(page).to_have_text([text])


def test_flags_are_ranked_by_score_with_clean_rows_among_them(write, endpoint):
    asked = Counter()

    def votes(request):
        number = int(request["messages"][-1]["content"].split()[-1])
        asked[number] += 1
        return format_answer(["Row"] * (number < 8 and asked[number] <= 2 + number % 2))

    endpoint.answer = votes
    rows = [{"context": "Text.", "response": f"Row {n}"} for n in [*range(12), 11]]
    scores = [row["found"]["score"] for row in rows_of(write(rows, "--samples", 3))]
    assert scores == pytest.approx([1, 1, 1, 1, 0, *[2 / 3] * 4, 0, 0, 0], abs=0.01)


@pytest.mark.parametrize(("limit", "value"), [("MOST_ROWS", 4), ("_MOST_CHARACTERS", 70)])
def test_a_long_batch_is_cut_short_and_keeps_its_share_of_clean_rows(write, monkeypatch, limit, value):
    monkeypatch.setattr(review, limit, value)
    monkeypatch.setattr(review, "_MOST_REASONING", 0)
    rows = [{"context": f"It is {n}.", "response": f"Is it {n + n % 2}"} for n in range(9)]
    page = write(rows, "--clean-share", 0.5)
    assert [row["found"]["status"] for row in rows_of(page)] == ["hallucinated", "clean"] * 2
    assert "4 of the 9 checked rows" in page.read_text()
