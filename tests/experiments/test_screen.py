import csv

from tests.support.examples import load
from tests.support.runs import flags


def test_the_screen_reports_recovery_leaks_and_tokens_and_pays_once(sopo, train, endpoint, tmp_path):
    run = train(train__steps=2)[2]
    (tmp_path / "styles").mkdir()
    for name in ("careful", "leaky"):
        (tmp_path / "styles" / f"{name}.txt").write_text(name + " {{ response }} {{ gold }}")
    hint = 'Does the context back up what follows "It is"?'
    endpoint.answer = lambda r: (
        hint if r["messages"][0]["content"].startswith("careful") else "red blue green"
    )
    teacher = flags({"teacher.backend": "openai", "teacher.model": "m", "teacher.base_url": endpoint.url})
    command = ["screen", run, "--styles", tmp_path / "styles", "--limit=6", *teacher]
    assert sopo(*command)[0] == 0
    table = {
        line["feedback"]: line
        for line in csv.DictReader((run / "screen/screen.csv").read_text().splitlines())
    }
    assert list(table) == ["try-again", "rule", "careful", "leaky"]
    keys = ("recovered %", "leaked %", "withheld", "teacher tokens")
    assert [table["leaky"][key] for key in keys] == ["0.00", "100.00", "6", "14.0"]
    assert table["leaky"]["95% interval"] == "[0.00, 39.03]"  # Wilson's, for 0 of 6
    recovered = sum(row["score"] >= 0.6 for row in load(run / "screen/careful.jsonl"))
    assert recovered and [table["careful"][key] for key in keys] == [
        f"{recovered / 0.06:.2f}",
        "0.00",
        "0",
        "7.0",
    ]
    assert (sopo(*command)[0], len(endpoint.requests)) == (0, 6 + 12)
    assert "need a chat model" in sopo("screen", run, "--styles=socratic")[2]
