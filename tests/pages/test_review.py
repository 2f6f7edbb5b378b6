import csv
import json
import re
from collections import Counter

import pytest
from playwright.sync_api import expect

from sopo import Detector, load_examples
from sopo.core.answer import format_answer
from sopo.data.sources import load_dataset
from sopo.detect.results.review import order
from tests.support.browser import fits_the_width, is_in_sight, visit
from tests.support.examples import load, save
from tests.support.models import write_encoder

pytestmark = pytest.mark.slow

RESPONSE = "🙂👩‍🔬 𝒜 Café\r\nopened in 1987 with 40 tables. It is blue."  # noqa: RUF001
ROW = {"id": "cafe", "contexts": ["It is green.", "🙂 The café opened in 1978."], "answer": RESPONSE}
CLEAN = {"id": "clean", "contexts": ["It is green."], "answer": "🙂 It is red."}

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


def drag(page, text):
    start, end = page.evaluate(EDGES, [text])
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end)
    page.mouse.up()


def mark(page, text):
    drag(page, text)
    page.keyboard.press("m")


def press(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def progress(page):
    return expect(page.locator("#progress"))


def listed(page):
    return expect(page.locator("#queue li span:last-child"))


def numbered(count):
    """Flagged rows with two marks each."""
    return [
        {"id": f"row{n}", "context": "Text.", "response": f"It has {n} or {n}00."}
        for n in range(1, count + 1)
    ]


def marks(page):
    return expect(page.locator("#response mark"))


def download(page, path):
    with page.expect_download(lambda file: file.suggested_filename == "reviewed.jsonl") as saved:
        page.keyboard.press("d")
    saved.value.save_as(path)
    return path


def rows_of(path):
    return json.loads(re.search(r'application/json">(.*?)</script>', path.read_text())[1])["rows"]


def test_spans_after_emoji_are_edited_survive_a_reload_and_download_as_labels(profile, write, sopo, tmp_path):
    page = visit(profile, write([CLEAN, ROW, CLEAN | {"id": "unseen", "answer": "Green."}], "--limit", 2))
    marks(page).to_have_text(["1987", "40"])
    expect(page.locator("#context mark")).to_have_text(["🙂 The café opened in 1978."])
    mark(page, " in 1987")
    marks(page).to_have_text(["in 1987", "40"])
    mark(page, "blue")
    marks(page).to_have_text(["in 1987", "40", "blue"])
    page.get_by_label("Remove 40").click()
    page.reload()
    progress(page).to_have_text("1 of 2 reviewed")
    expect(page.locator("#response")).to_have_text(CLEAN["answer"])  # the first that is left
    assert [row["id"] for row in load(download(page, tmp_path / "first.jsonl"))] == ["cafe"]
    mark(page, "red")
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


def test_keys_alone_reject_undo_mark_and_accept(profile, write, tmp_path):
    page = visit(profile, write([ROW, CLEAN]))

    press(page, "r r")
    expect(page.locator("#hint")).to_contain_text("Nothing is flagged")  # which must not count as faithful
    progress(page).to_have_text("1 of 2 reviewed")
    press(page, "u")
    expect(page.locator("#state")).to_have_text("not reviewed")
    press(page, "x e z Backspace Control+End ArrowLeft Control+Shift+ArrowLeft m")
    marks(page).to_have_text(["40", "blue"])
    assert page.locator("#response").text_content() == RESPONSE
    press(page, "a a")
    found = load_examples(str(download(page, tmp_path / "reviewed.jsonl")))
    assert [example.quotes for example in found] == [["40", "blue"], []]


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


@pytest.mark.parametrize("ending", ["closing", "time", "the last row"])
def test_decisions_reach_a_file_unasked_and_outlive_the_site_data(new_profile, write, tmp_path, ending):
    profile = new_profile()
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

    page = visit(new_profile(), path)
    progress(page).to_have_text("0 of 2 reviewed")
    by_a_model = save(tmp_path / "model.jsonl", [load(file)[0] | {"labelled_by": "model:judge"}])
    page.locator("#files").set_input_files(by_a_model)
    expect(page.locator("#loaded")).to_contain_text("model.jsonl")
    progress(page).to_have_text("0 of 2 reviewed")
    page.locator("#files").set_input_files(file)
    progress(page).to_have_text(f"{len(load(file))} of 2 reviewed")
    page.keyboard.press("k")
    expect(page.locator("#state")).to_have_text("rejected")


def test_a_browser_that_cannot_store_says_so_and_still_downloads(profile, write, tmp_path):
    profile.add_init_script("Storage.prototype.setItem = () => { throw new Error('full') }")
    page = visit(profile, write([ROW]))
    page.keyboard.press("a")
    expect(page.locator("#unsaved")).to_be_visible()
    assert len(load(download(page, tmp_path / "reviewed.jsonl"))) == 1


def test_on_a_phone_text_stays_text_and_a_flag_needs_a_mark(profile, write, endpoint):
    text = "</script><img src=x onerror=alert()><!-- " + "long" * 60
    endpoint.answer = lambda request: text + format_answer(["<i>elsewhere</i>"])
    page = visit(
        profile, write([{"id": text, "question": text, "context": text, "response": text}, {"id": text}])
    )
    page.set_viewport_size({"width": 360, "height": 700})
    page.locator("#finder summary").click()
    assert page.locator("img, i").count() == 0
    assert fits_the_width(page)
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


@pytest.mark.parametrize(("limit", "value"), [("MOST_ROWS", 4), ("MOST_CHARACTERS", 70)])
def test_a_long_batch_is_cut_short_and_keeps_its_share_of_clean_rows(write, monkeypatch, limit, value):
    monkeypatch.setattr(order, limit, value)
    monkeypatch.setattr(order, "MOST_REASONING", 0)
    rows = [{"context": f"It is {n}.", "response": f"Is it {n + n % 2}"} for n in range(9)]
    page = write(rows, "--clean-share", 0.5)
    assert [row["found"]["status"] for row in rows_of(page)] == ["hallucinated", "clean"] * 2
    assert "4 of the 9 checked rows" in page.read_text()


def test_rows_are_filtered_searched_and_paged_on_a_phone(phone, write):
    rows = [row | {"app": "web" if n else "shop"} for n, row in enumerate(numbered(20))]
    rows.append(rows[4] | {"id": "copy", "app": "shop"})
    rows += [{"id": f"lost{n}", "context": [], "response": f"Price {n}.", "app": "web"} for n in range(120)]
    page = visit(phone, write(rows, "--by", "app"))
    page.locator("#finder summary").tap()
    listed(page).to_have_count(13)
    page.locator("#later").tap()
    expect(page.locator("#rank")).to_have_value("14")

    page.get_by_label("app").select_option("shop")
    expect(page.locator("#count")).to_have_text("2")
    page.locator("#search").fill("COPY")
    listed(page).to_have_text(["It has 5 or 500."])
    page.locator("#queue li").tap()
    expect(page.locator("#queue")).to_be_hidden()
    page.locator("#accept").tap()
    page.locator("#finder summary").tap()
    page.locator("#search").fill("")
    page.locator("#state-filter").select_option("not reviewed")
    listed(page).to_have_text(["It has 1 or 100."])
    page.locator("#search").fill("nowhere")
    expect(page.locator("#nothing")).to_be_visible()
    page.locator("#finder summary").focus()
    press(page, "a r x j")

    page.locator("#search").fill("")
    page.get_by_label("app").select_option("")
    page.locator("#state-filter").select_option("not checked")
    expect(page.locator("#count")).to_have_text("120")
    page.locator("#search").fill("lost119")
    expect(page.locator("#response")).to_have_text("Price 119.")
    expect(page.locator("#failure")).to_be_visible()
    page.locator("#finder summary").focus()
    press(page, "a r")
    progress(page).to_have_text("1 of 20 reviewed")
    assert fits_the_width(page)


@pytest.mark.parametrize("button", ["#accept", "#reject", "#spans button"])
def test_one_gesture_makes_one_decision(profile, phone, new_profile, write, button):
    def double_click(page, target):
        target.dblclick()

    def double_tap(page, target):
        for _ in range(2):  # as on a screen that counts each tap as a first one
            target.dispatch_event("click", {"detail": 1, "clientX": 90, "clientY": 700})

    def hold_enter(page, target):
        target.focus()
        for _ in range(3):
            page.keyboard.down("Enter")

    path = write(numbered(4))
    for context, gesture in [(profile, double_click), (phone, double_tap), (new_profile(), hold_enter)]:
        context.clock.set_fixed_time(1_700_000_000)
        page = visit(context, path)
        gesture(page, page.locator(button).first)
        progress(page).to_have_text("1 of 4 reviewed")
        marks(page).to_have_count(1 if button == "#spans button" else 2)


def test_a_second_click_that_is_meant_decides_the_next_row(profile, write):
    page = visit(profile, write(numbered(3)))
    for seconds in (0, 1):
        page.clock.set_fixed_time(1_700_000_000 + seconds)
        page.locator("#accept").click()
    progress(page).to_have_text("2 of 3 reviewed")


def test_keys_in_a_field_decide_nothing(profile, write):
    page = visit(profile, write(numbered(3)))
    for field in ("#rank", "#state-filter", "#search"):
        page.locator(field).press_sequentially("Data2txt")
    progress(page).to_have_text("0 of 3 reviewed")
    assert page.evaluate("localStorage.length") == 0


def test_any_row_can_be_reset_to_the_detectors_marks(profile, write):
    page = visit(profile, write([ROW, CLEAN]))
    page.on("dialog", lambda question: question.accept())
    press(page, "r")
    page.reload()
    press(page, "k")
    expect(page.locator("#gone")).to_contain_text("1987")
    expect(page.locator("#accept")).to_contain_text("Keep decision")
    page.locator("#reset").click()
    marks(page).to_have_text(["1987", "40"])
    page.reload()
    progress(page).to_have_text("0 of 2 reviewed")


@pytest.mark.parametrize("button", ["#accept", "#reject"])
def test_selected_text_is_never_saved_as_faithful_unasked(phone, write, button):
    page = visit(phone, write([ROW]))
    page.locator("#response").focus()
    press(page, "Control+End ArrowLeft Control+Shift+ArrowLeft")
    page.locator(button).tap()
    expect(page.locator("#unselect")).to_be_visible()
    progress(page).to_have_text("0 of 1 reviewed")
    page.locator("#mark").tap()
    marks(page).to_have_text(["1987", "40", "blue"])


def test_reading_changes_no_label_and_control_z_undoes(profile, write, endpoint):
    endpoint.answer = lambda request: format_answer(["opened in 1987"])
    page = visit(profile, write([ROW]))
    page.mouse.dblclick(*page.evaluate(EDGES, ["pened"])[0])
    drag(page, "with 40 tables")
    press(page, "Control+c Control+a Escape")
    marks(page).to_have_text(["opened in 1987"])
    progress(page).to_have_text("0 of 1 reviewed")
    mark(page, "1987")
    marks(page).to_have_text(["1987"])
    press(page, "Control+z")
    marks(page).to_have_text(["opened in 1987"])
    progress(page).to_have_text("0 of 1 reviewed")


def test_the_last_mark_of_a_long_row_stands_beside_its_evidence(profile, write):
    filler = "The garden is quiet and the walls are white. " * 150
    row = {
        "context": f"The tower is 12 metres tall. {filler} The bridge opened in 1978.",
        "response": f"The tower is 15 metres tall. {filler} The bridge opened in 1987.",
    }
    page = visit(profile, write([row]))
    page.locator("#spans .quote").last.click()
    expect(page.locator("#context mark.current")).to_have_text("The bridge opened in 1978.")
    for part in ("#response mark.current", "#context mark.current", "#accept"):
        assert is_in_sight(page.locator(part))
    response, actions = (page.locator(part).bounding_box() for part in ("#response", "#actions"))
    assert response["y"] + response["height"] <= actions["y"]


def test_the_page_opens_with_the_counts_and_the_rate(profile, phone, write):
    path = write([ROW, CLEAN, CLEAN | {"answer": "Green."}, CLEAN | {"answer": "Yes."}, {"id": "broken"}])
    for context in (profile, phone):
        page = visit(context, path)
        expect(page.locator("#finding")).to_contain_text("1 of 4 responses (25.0%)")
        expect(page.locator("#details")).to_contain_text("1 row")
        assert is_in_sight(page.locator("#finding")) and fits_the_width(page)


def test_a_phone_shows_each_groups_rate_without_scrolling_sideways(phone, write):
    rows = [row | {"created_at": "2024-03-01"} for row in (ROW, CLEAN)]
    page = visit(phone, write(rows, "--by", "created_at:week"))
    rate = page.locator("#rates td", has_text="50.00").first
    page.evaluate("(top) => scrollBy(0, top - 100)", rate.bounding_box()["y"])
    assert is_in_sight(rate)


def test_the_focus_stays_after_remove_and_keys_go_by_position(profile, write):
    page = visit(profile, write([ROW, CLEAN]))
    page.get_by_label("Remove 1987").press("Enter")
    expect(page.get_by_label("Remove 40")).to_be_focused()
    press(page, "Enter")
    expect(page.locator("#undo")).to_be_focused()
    press(page, "j")
    for key, reviewed in [("q", 1), ("ф", 2)]:  # what the A key types in France and in Russia
        page.locator("body").dispatch_event("keydown", {"key": key, "code": "KeyA"})
        progress(page).to_have_text(f"{reviewed} of 2 reviewed")


def test_another_detectors_page_keeps_what_the_reviewer_did(profile, write, endpoint):
    press(visit(profile, write([ROW, CLEAN])), "a a")
    endpoint.answer = lambda request: format_answer(["It is"])
    page = visit(profile, write([ROW, CLEAN]))
    page.locator("#state-filter").select_option("accepted")
    listed(page).to_have_count(2)


def test_undo_leaves_a_later_edit_from_another_tab(profile, write):
    path = write([ROW, CLEAN])
    first, second = visit(profile, path), visit(profile, path)
    press(first, "a k")
    expect(second.locator("#state")).to_have_text("accepted")
    press(second, "x")
    marks(first).to_have_text(["40"])
    press(first, "u")
    expect(first.locator("#hint")).to_contain_text("Another tab")
    marks(first).to_have_text(["40"])
    marks(second).to_have_text(["40"])


def test_the_page_speaks_of_evidence_only_where_it_shows_some(profile, write):
    page = visit(profile, write([ROW, CLEAN]))
    expect(page.locator("#highlighted")).to_be_visible()
    press(page, "j")
    expect(page.locator("#highlighted")).to_be_hidden()
    mark(page, "red")
    marks(page).to_have_text(["red"])
    expect(page.locator("#highlighted")).to_be_hidden()


def test_a_loaded_file_brings_its_later_decisions_and_can_be_undone(new_profile, write, tmp_path):
    path = write([ROW, CLEAN])
    home, office = visit(new_profile(), path), visit(new_profile(), path)
    for seconds, page, keys in [
        (0, home, "a"),
        (1, office, "x j a"),
        (2, home, "e Control+End Shift+Home m"),
    ]:
        page.clock.set_fixed_time(1_700_000_000 + seconds)
        press(page, keys)
    home.locator("#files").set_input_files(download(office, tmp_path / "office.jsonl"))
    expect(home.locator("#loaded")).to_contain_text(re.compile("Loaded 1 decision.* 1 row"))
    merged = load(download(home, tmp_path / "merged.jsonl"))
    assert [[span["text"] for span in row["spans"]] for row in merged] == [["40"], [CLEAN["answer"]]]
    press(home, "u")
    marks(home).to_have_text(["1987", "40"])


def test_what_a_released_page_stored_and_saved_still_opens(profile, write, tmp_path):
    page = visit(profile, write([ROW, CLEAN]))
    page.evaluate("localStorage.setItem('sopo-review-1:82eb3990e49f6acd020208d8', '[[31, 35]]')")
    page.reload()
    progress(page).to_have_text("1 of 2 reviewed")
    released = {
        "format_version": 1,
        "id": "clean",
        "context": ["It is green."],
        "response": CLEAN["answer"],
        "question": None,
        "spans": [{"start": 8, "end": 11, "text": "red"}],
        "task": "",
        "source_id": "b106e7395e7daa47",
        "labelled_by": "reviewer",
    }
    broken = released | {"spans": [{"start": 8, "end": 99}]}
    files = [save(tmp_path / "old.jsonl", [released]), save(tmp_path / "broken.jsonl", [broken])]
    page.locator("#files").set_input_files(files)
    expect(page.locator("#loaded")).to_contain_text("broken.jsonl")
    found = load_examples(str(download(page, tmp_path / "reviewed.jsonl")))
    assert [example.spans for example in found] == [((31, 35),), ((8, 11),)]


def chat(number):
    """Three turns, of which the second invents a price."""
    messages = [{"role": "system", "content": "Tea costs 3 pounds."}]
    for question, answer in [("Hello", "Good day"), ("How much?", "It costs 999 pounds"), ("Thanks", "Bye")]:
        messages.append({"role": "user", "content": f"{question}, from table {number}."})
        messages.append({"role": "assistant", "content": f"{answer}."})
    return {"id": f"chat{number}", "messages": messages}


def test_a_turn_is_shown_in_its_conversation_which_training_keeps_whole(profile, write, tmp_path):
    outputs = ["--out", tmp_path / "sheet.csv", "--labels", tmp_path / "labels.jsonl"]
    page = visit(profile, write(map(chat, range(8)), *outputs))
    expect(page.locator("#details")).to_contain_text("8 of 8 conversations")
    expect(page.locator("#turn")).to_contain_text("Turn 2 of 3 in conversation chat")
    page.locator("#turn").click()
    expect(page.locator("#turns li")).to_contain_text(["Good day", "999", "Bye"])
    expect(page.locator("#turns [aria-current]")).to_contain_text("999")
    page.get_by_role("button", name="Turn 3").click()
    expect(page.locator("#response")).to_have_text("Bye.")
    press(page, "a n " * 24)
    progress(page).to_have_text("24 of 24 reviewed")

    for path in (download(page, tmp_path / "reviewed.jsonl"), tmp_path / "labels.jsonl"):
        turns = {row["id"]: (row["conversation_id"], row["turn"]) for row in load(path)}
        parts = vars(load_dataset(str(path)).parts(0.3)).values()
        chats_by_part = [Counter(turns[example.id][0] for example in part) for part in parts]
        assert [count for chats in chats_by_part for count in chats.values()] == [3] * 8
    sheet = list(csv.DictReader((tmp_path / "sheet.csv").read_text("utf-8-sig").splitlines()))
    cells = [sheet[1][f"sopo_{name}"] for name in ("conversation", "turn", "response", "flagged")]
    assert cells == ["chat0", "2", "It costs 999 pounds.", "999"]


def test_the_trend_places_each_period_by_its_date_with_its_interval(phone, write):
    days = ["2024-03-01"] * 2 + ["2024-03-02"] * 2 + ["2024-03-05"] * 2
    answers = ["No.", "Yes.", "It is 1.", "Maybe.", "It is 2.", "It is 3."]
    rows = [
        {"context": f"Text {letter}.", "response": answer, "at": day}
        for letter, answer, day in zip("abcdef", answers, days, strict=True)
    ]
    page = visit(phone, write(rows, "--by", "at:day"))
    paths = page.locator(".trend path.line").evaluate_all(
        "(all) => all.map((path) => path.getAttribute('d'))"
    )
    *bars, line = ([tuple(map(float, point.split(","))) for point in path[1:].split()] for path in paths)
    (first, zero), (second, half), (last, whole) = line
    assert (zero, half, whole) == (100, 50, 0)
    assert last - first == pytest.approx(4 * (second - first), abs=0.1)
    assert [
        low[1] >= y >= high[1] and low != high for (low, high), (_, y) in zip(bars, line, strict=True)
    ] == [True] * 3
    expect(page.locator(".trend text.x")).to_have_text(["2024-03-01", "2024-03-05"])
    assert fits_the_width(page)


def test_turns_that_come_back_from_label_studio_share_their_source(write, tmp_path):
    write(map(chat, range(2)), "--labels", tmp_path / "tasks.json")
    tasks = json.loads((tmp_path / "tasks.json").read_text())
    export = [task | {"annotations": task["predictions"]} for task in tasks]
    (tmp_path / "export.json").write_text(json.dumps(export))
    sources = Counter(example.source_id for example in load_examples(str(tmp_path / "export.json")))
    assert list(sources.values()) == [3, 3]
