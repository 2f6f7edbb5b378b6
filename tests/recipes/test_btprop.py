import asyncio
import json

import pytest

from sopo import Detector, Example
from sopo.engines.sampling.sampler import TransformersSampler
from sopo.recipes.btprop.corpus import context_pages
from tests.recipes.conftest import by_colour
from tests.support.examples import load, save
from tests.support.runs import COLOURS, flags, launch

CLAIMS = [
    {
        "id": f"{split}-{house}-{said}",
        "claim": f"House{house} is {said}.",
        "label": said == real,
        "split": split,
        "source_id": f"{split}-{house}-{said}",
    }
    for split in ("train", "validation", "test")
    for house, real in enumerate(COLOURS)
    for said in COLOURS
]


@pytest.fixture
def settings(judged, tmp_path):
    pages = [
        {"title": f"House{n}", "text": f"House{n} was painted {colour}."} for n, colour in enumerate(COLOURS)
    ]
    settings = judged("judge", "entailment") | {"btprop.pages": 1, "rollout.max_episode_tokens": 1024}
    return settings | {"corpus": save(tmp_path / "pages.jsonl", pages)}


@pytest.fixture
def btprop(sopo, guesser, settings, tmp_path):
    def run(action, claims=CLAIMS, out="out", **changes):
        files = {"claims": save(tmp_path / "claims.jsonl", claims), "out": tmp_path / out}
        return sopo("btprop", action, guesser, *flags(settings | files | changes))

    return run


def test_training_reports_four_systems_and_its_generator_scores_new_claims(btprop, endpoint, tmp_path):
    code, output, errors = btprop("train", loss__kl=0.005)
    assert code == 0, errors
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert [each["system"] for each in summary["systems"]] == [
        "no variants",
        "untrained",
        "trained",
        "blended",
    ]
    assert (summary["n"], summary["false"]) == (9, 6)
    threshold = json.loads((tmp_path / "out/calibration.json").read_text())["threshold"]
    for row in load(tmp_path / "out/scores.jsonl"):
        assert (1 - row["probability"] < threshold) == row["supported"]
    assert any(line["grad_norm"] for line in load(tmp_path / "out/generator/metrics.jsonl"))

    endpoint.requests.clear()
    assert btprop("train", loss__kl=0.005)[:2] == (0, output)
    assert all("The door" in prompt for prompt in endpoint.prompts)

    unlabelled = [{"id": claim["id"], "claim": claim["claim"]} for claim in CLAIMS[-9:]]
    assert btprop("score", unlabelled, "new", trained=tmp_path / "out")[0] == 0
    ours, theirs = (
        [row["probability"] for row in load(tmp_path / n / "scores.jsonl")] for n in ("new", "out")
    )
    assert ours == theirs

    assert btprop("score", out="new", trained=tmp_path / "out")[0] == 0
    again = json.loads((tmp_path / "new/summary.json").read_text())
    assert (again["claims"], again["n"]) == (27, 9)  # the claims that it was fitted on are not measured
    assert btprop("score", unlabelled, "new", trained=tmp_path / "out")[0] == 0
    assert not list((tmp_path / "new").glob("metrics.*"))


def test_each_statement_is_written_once_and_before_any_claim_is_judged(btprop, endpoint, monkeypatch):
    judged_before, sample = [], TransformersSampler.sample

    async def watched(sampler, request):
        judged_before.append(sum("House" in prompt for prompt in endpoint.prompts))
        return await sample(sampler, request)

    monkeypatch.setattr(TransformersSampler, "sample", watched)
    assert btprop("score", CLAIMS[-9:], btprop__depth=1, btprop__kinds="decomposition,paraphrases")[0] == 0
    assert judged_before == [0] * 18


@pytest.mark.slow
def test_two_ranks_train_trees_that_check_logs_without_a_context(sopo, guesser, settings, endpoint, tmp_path):
    files = {"claims": save(tmp_path / "claims.jsonl", CLAIMS), "out": tmp_path / "out"}
    result = launch("--module", "sopo", "btprop", "train", guesser, *flags(settings | files), ranks=2)
    assert (result.returncode, result.stdout.count("no variants")) == (0, 1), result.stderr
    assert len(list((tmp_path / "out/verdicts").iterdir())) == 2

    claims = load(tmp_path / "out/scores.jsonl")
    responses = [{"response": claim["claim"]} for claim in claims]
    logs = save(tmp_path / "logs.jsonl", [*responses, {"response": "House0 is red. House1 is BROKEN."}])
    endpoint.answer = lambda request: "Perhaps." if "BROKEN" in str(request) else by_colour(request)
    given = {"model": tmp_path / "out", "corpus": settings["corpus"], "out": tmp_path / "checked.jsonl"}
    assert sopo("detect", logs, *flags(given))[0] == 1
    *checked, broken = load(tmp_path / "checked.jsonl")
    assert [1 - row["score"] for row in checked] == pytest.approx([claim["probability"] for claim in claims])
    assert [row["status"] == "clean" for row in checked] == [claim["supported"] for claim in claims]
    assert (broken["status"], "Perhaps." in broken["error"]) == ("error", True)

    async def in_a_notebook():
        return Detector(tmp_path / "out").detect("House0 is red.", "House0 is red.")

    assert asyncio.run(in_a_notebook()).failure is None


def test_a_context_is_one_page_or_a_page_for_each_passage():
    rows = [Example(id="1", context="Otters swim.\n\nBeavers build.", response="")]
    assert list(context_pages(rows, whole=True).values()) == [rows[0].context]
    assert list(context_pages(rows, whole=False).values()) == ["Otters swim.", "Beavers build."]


def test_a_corpus_stands_in_only_for_a_missing_context(sopo, tmp_path):
    said, other = "Otters carry favourite stones beneath their forearms.", "Otters sleep in rivers."
    (tmp_path / "pages").mkdir()
    (tmp_path / "pages/otters.md").write_text(said)
    rows = [{"response": said, "context": context} for context in ("", "[]", other)] + [
        {"response": "Zebras!"}
    ]
    given = {"model": "word-overlap", "corpus": tmp_path / "pages", "out": tmp_path / "checked.jsonl"}
    assert sopo("detect", save(tmp_path / "logs.jsonl", [*rows, {"response": " "}]), *flags(given))[0] == 1
    found = [row["failure"] or row["status"] for row in load(tmp_path / "checked.jsonl")]
    assert found == ["clean", "clean", "hallucinated", "no_context", "input"]

    (tmp_path / "pages/otters.md").write_text(other)
    code, output, _ = sopo("detect", "--response", said, *flags(given | {"out": tmp_path / "one.jsonl"}))
    assert (code, output.split()[0]) == (0, "hallucinated")


def test_a_corpus_beside_the_logs_is_no_log_and_an_unknown_context_column_is_pointed_out(sopo, tmp_path):
    save(tmp_path / "logs.jsonl", [{"response": "Otters swim.", "kb_snippets": "Beavers build."}])
    pages = save(tmp_path / "pages.jsonl", [{"text": "Otters swim."}])
    code, output, errors = sopo("detect", tmp_path, "--model", "word-overlap", "--corpus", pages)
    assert (code, len(output.splitlines()), "--map context=COLUMN" in errors) == (0, 1, True)


def test_a_claim_without_evidence_or_verdict_gets_no_score(btprop, endpoint, tmp_path):
    claims = [{"claim": text} for text in ("House0 is red.", "Snow fell.", "House1 is BROKEN.")]
    endpoint.answer = lambda request: "Perhaps." if "BROKEN" in str(request) else by_colour(request)
    code, _, errors = btprop("score", claims)
    rows = load(tmp_path / "out/scores.jsonl")
    assert [row["status"] for row in rows] == ["scored", "no_evidence", "error"]
    assert [row["probability"] is None for row in rows] == [False, True, True]
    assert rows[0]["probability"] == pytest.approx(rows[0]["prior"], abs=1e-5)  # no worse than the judge
    assert "Perhaps." in rows[2]["error"]
    assert (code, "1 claims have no score" in errors) == (1, True)
    endpoint.answer = by_colour
    assert btprop("score", claims)[0] == 0


@pytest.mark.parametrize(
    ("action", "claims", "message"),
    [
        ("score", [{"claim": "A."}, {"claim": " "}], "line 2: `claim` is missing or empty"),
        ("score", [{"claim": "A.", "label": "maybe"}], "line 1: `label` must be true or false"),
        ("score", [{"claim": "A.", "label": 1}], "`label` is 1, which may mean true or hallucinated"),
        ("score", [{"claim": "A.", "exclude": ["House9"]}], "House9, which is no page"),
        ("score", [{"claim": "A.", "id": 1}, {"claim": "B.", "id": 1}], "id 1 is also at"),
        ("train", [claim | {"label": None} for claim in CLAIMS], "training needs labels"),
        ("train", [claim | {"label": True} for claim in CLAIMS], "both true and false"),
    ],
)
def test_unusable_claims_are_refused(btprop, action, claims, message):
    code, _, errors = btprop(action, claims)
    assert (code, message in errors) == (2, True), errors
