import asyncio
import json
import re
import runpy
from types import SimpleNamespace

import pytest
from scipy.stats import binomtest

from sopo import Example
from sopo.core.answer import format_answer
from sopo.core.chat import Reply
from sopo.core.example import Span
from sopo.core.sentences import sentences
from sopo.data.sources import load_examples
from sopo.recipes.factuality.judging import is_clear, judge_answer
from sopo.recipes.factuality.replies import read_choice, read_claims
from sopo.recipes.factuality.scores import f1_at_k
from tests.support.examples import load, save
from tests.support.runs import ROOT

pytestmark = pytest.mark.slow

PROMPTS = 16
BASE = "true true false false"


def judge(request):
    """A claim says what it is. The lenient judge also accepts a `vague` one."""
    prompt = request["messages"][-1]["content"]
    kind, text = re.findall(r"^(Text|Claim|Statement|Given answer|Response): (.*)", prompt, re.M)[-1]
    is_false = "false" in text or ("vague" in text and request["model"] != "lenient")
    return {
        "Text": json.dumps({"claims": re.findall(r"It is [^.]*\.", text)}),
        "Claim": "No." if is_false else "**Yes**",
        "Statement": "no" if "aside" in text else "Yes, it does.",
        "Given answer": "NOT_ATTEMPTED" if "pass" in text else "Wrong" if is_false else "Right",
        "Response": format_answer([text] * is_false),
    }[kind]


@pytest.fixture
def compare(sopo, endpoint, tmp_path):
    endpoint.answer = judge

    def run(*flags, judges=("strict",), prompts=PROMPTS, **systems):
        """Each system is the kinds of its claims, or a function from a prompt's number to them."""
        files = []
        for name, kinds in ({"base": BASE} | systems).items():
            rows = []
            for n in range(prompts):
                words = (kinds(n) if callable(kinds) else kinds).split()
                response = " ".join(f"It is {word} {place}." for place, word in enumerate(words))
                rows.append(
                    {"id": n, "question": "Q?", "context": "C.", "reference": 1, "response": response}
                )
            files.append(f"{name}={save(tmp_path / name, rows[::-1] if files else rows)}")
        flags += tuple(word for name in judges for word in ("--judge", name, endpoint.url))
        code, output, errors = sopo("factuality", *files, "--out", tmp_path / "out", "--json", *flags)
        return code, json.loads(output) if output else None, errors

    return run


def gains(result, system):
    return {g["score"]: (g["survives"], g["cautions"]) for g in result["gains"] if g["system"] == system}


def test_planted_gains_are_told_from_a_real_one(compare, tmp_path):
    code, result, _ = compare(
        judges=("strict", "lenient"),
        better="true true true true",
        terse="true",
        padded=BASE + " aside" * 4,
        flattered="true true vague vague",
        same=BASE,
        both="true aside aside aside",
    )
    scores = ("precision", "f1_at_k", "relevant_precision", "relevant_f1_at_k")
    assert (code, result["k"]) == (0, 4)
    assert gains(result, "better") == dict.fromkeys(scores, (True, []))
    assert gains(result, "terse") == dict.fromkeys(scores[::2], (True, ["says_less"]))
    assert gains(result, "padded") == dict.fromkeys(scores[:2], (True, ["pads"]))
    assert gains(result, "flattered") == dict.fromkeys(scores, (False, []))
    assert gains(result, "same") == {}
    assert gains(result, "both")["relevant_precision"] == (True, ["pads"])
    assert {"system": "terse", "judge": "strict", "scores": list(scores[1::2])} in result["losses"]
    padded = result["judges"]["strict"]["systems"]["padded"]
    values = [padded[name]["value"] for name in (*scores, "words", "claims", "irrelevant", "refusals")]
    assert values == pytest.approx([0.75, 6 / 7, 0.5, 0.5, 32, 8, 0.5, 0])
    assert "is seen only by lenient" in (tmp_path / "out/report.html").read_text()


def test_few_prompts_or_one_judge_confirm_nothing(compare):
    assert compare(prompts=4, better="true true true true")[1]["gains"] == []
    assert gains(compare(better="true true true true")[1], "better")["precision"] == (None, [])


def test_a_gain_must_outlast_the_correction_and_rest_on_enough_attempts(compare):
    def run(**systems):
        return compare("--short", prompts=30, base=lambda n: "false" if n < 7 else "true", **systems)[1]

    assert "accuracy" in gains(run(better="true"), "better")
    result = run(better="true", twin="true", once=lambda n: "pass" if n else "true")
    assert result["judges"]["strict"]["systems"]["better"]["accuracy"]["difference"]["p"] == 2 / 2**7
    assert result["gains"] == []


def test_a_judge_that_scores_nothing_does_not_disagree(compare, endpoint):
    endpoint.answer = lambda request: "Hm." if request["model"] == "mute" else judge(request)
    assert gains(compare(judges=("strict", "mute"), better="true")[1], "better")["precision"][0] is None


@pytest.mark.parametrize("status", [400, 403])
def test_one_refused_prompt_does_not_stop_the_rest_and_a_dead_judge_does(compare, endpoint, status):
    other = {"other": lambda n: "true" if n else "banned " * 70}
    endpoint.answer = lambda request: status
    assert compare("--claims", "sentences", **other)[:2] == (1, None)
    endpoint.answer = lambda r: (
        status if "Claim: It is banned" in str(r) else "OK" if "OK" in str(r) else judge(r)
    )
    assert compare(**other)[1]["judges"]["strict"]["scored"] == PROMPTS - 1


def test_short_answers_are_graded_and_declining_is_no_gain(compare):
    def base(n):
        return "true" if n < 10 else "false"

    systems = {"base": base, "shy": lambda n: base(n).replace("false", "pass"), "better": "true"}
    result = compare("--short", prompts=24, **systems)[1]
    assert gains(result, "shy") == {"attempted_accuracy": (None, ["declines"])}
    assert gains(result, "better") == {"accuracy": (None, []), "attempted_accuracy": (None, [])}
    shy, better = (result["judges"]["strict"]["systems"][name] for name in ("shy", "better"))
    assert (shy["accuracy"]["value"], shy["refusals"]["value"]) == (10 / 24, 14 / 24)
    assert better["accuracy"]["difference"]["p"] == pytest.approx(binomtest(0, 14).pvalue)


def test_calls_are_cached_and_failed_ones_counted_and_never_scored(compare, endpoint, tmp_path):
    def faulty(request):
        prompt = request["messages"][-1]["content"]
        return (
            400
            if "Claim: It is down" in prompt
            else "Hm."
            if "Claim: It is odd" in prompt
            else judge(request)
        )

    endpoint.answer = faulty
    other = {"other": lambda n: {0: "down", 1: "odd"}.get(n, "false")}
    code, result, errors = compare(**other)
    view = result["judges"]["strict"]
    assert (code, view["scored"], view["failures"]) == (1, PROMPTS - 2, {"request": 1, "unparsable": 1})
    assert (view["systems"]["other"]["precision"]["value"], "2 failed" in errors) == (0, True)
    assert sum(row["failed"] for row in load(tmp_path / "out/verdicts.jsonl")) == 2
    endpoint.answer, calls = judge, len(endpoint.requests)
    for _ in range(2):
        assert compare(**other)[1]["judges"]["strict"]["scored"] == PROMPTS
        assert len(endpoint.requests) == calls + 2


def test_a_detectors_unreadable_reply_is_asked_for_once_a_command(compare, endpoint):
    flags = ["--detector", "spans", endpoint.url, "--prompt", "brief", "--claims", "sentences"]
    endpoint.answer = lambda request: "Hm." if "It is false 3" in str(request) else judge(request)
    assert [compare(*flags, judges=(), silent="")[0] for _ in range(2)] == [1, 1]
    endpoint.answer = judge
    assert [compare(*flags, judges=(), silent="")[0] for _ in range(2)] == [0, 0]
    assert len(endpoint.requests) == 4 + 2


def test_a_judge_that_always_fails_gives_no_scores(compare, endpoint):
    endpoint.answer = lambda request: "Hm."
    code, result, _ = compare(other="true")
    assert (code, result["judges"]["strict"]["scored"], result["gains"]) == (1, 0, [])


def test_a_detector_verifies_sentences_and_claims_no_relevance(compare, endpoint):
    flags = ["--detector", "spans", endpoint.url, "--prompt", "brief", "--claims", "sentences"]
    view = compare(*flags, judges=(), silent="")[1]["judges"]["spans (detector)"]
    base, silent = view["systems"].values()
    assert (base["precision"]["value"], silent["precision"]["value"], silent["refusals"]["value"]) == (
        0.5,
        None,
        1,
    )
    assert "relevant_precision" not in view["measures"]
    assert compare(*flags, judges=(), silent="")[0] == 0
    assert len(endpoint.requests) == 4


def test_one_file_of_many_generators_is_paired_by_prompt(sopo, endpoint, tmp_path):
    endpoint.answer = judge
    rows = [
        {"id": f"{model}{n}", "model": model, "context": f"C{n}", "response": f"It is {kind}.", "day": n % 2}
        for model, kind in [("a", "true"), ("b", "false"), ("c", "true")]
        for n in range(4)
    ]

    def run(rows, *flags):
        words = [save(tmp_path / "all.jsonl", rows), "--by", "model", "--out", tmp_path / "out", "--json"]
        return sopo("factuality", *words, *flags, "--judge", "strict", endpoint.url)

    result = json.loads(run(rows, "--generators", "b,a", "--where", "day=1")[1])
    assert (result["base"], result["prompts"]) == ("b", 2)
    assert result["judges"]["strict"]["systems"]["a"]["precision"]["difference"]["value"] == 1
    assert "no row matches" in run(rows, "--generators", "b,a", "--where", "day=2")[2]
    assert "there are a, b, c" in run(rows)[2]
    assert "only 3 of 4 prompts; pass --partial" in run(rows[1:], "--generators", "b,a")[2]
    assert "line 13: a has already answered" in run(rows + rows[:1], "--generators", "b,a")[2]


@pytest.mark.parametrize(
    ("supported", "claims", "expected"), [(0, 0, 0), (0, 3, 0), (2, 2, 2 / 3), (6, 8, 6 / 7)]
)
def test_f1_at_4(supported, claims, expected):
    assert f1_at_k(supported, claims, 4) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("reply", "choice"),
    [
        (Reply("Yes."), "yes"),
        (Reply("No, the year differs."), "no"),
        (Reply("No, wait: it is there.\nAnswer: **Yes**"), "yes"),
        (Reply("Yes, the date is, but the place is not. So the answer is No."), "no"),
        (Reply("No, wait. The evidence does say so. Yes."), "yes"),
        (Reply("Yes the claim is supported, with no gaps"), "yes"),
        (Reply("Yes, or rather no, it is not"), None),
        (Reply("<think>No.</think>\nyes"), "yes"),
        *((Reply(text), None) for text in ["No doubt it is.", "Not sure.", "Yes or No", "<think>\nNo", ""]),
        (Reply("No, wait", cut=True, may_be_reasoning=True), None),
    ],
)
def test_only_a_plain_choice_is_read(reply, choice):
    assert read_choice(reply, ("yes", "no")) == choice


def test_claims_are_distinct_and_a_broken_list_is_none():
    assert read_claims(Reply('```json\n{"claims": ["A.", "a."]}\n```')) == ["a."]
    assert read_claims(Reply('{"claims": []}')) == []
    lists = ['["A.', "null}", '"A."}', "[1]}", '["...", "..."]}', '["A."]} or else {"claims": []}']
    assert [read_claims(Reply('{"claims": ' + text)) for text in lists] == [None] * 6


def test_an_invention_in_a_heading_or_an_apology_counts_against_an_answer():
    async def supports(claim):
        return "Mars" not in claim.response

    text = "It is red.\nSorry, it is from Mars.\n# Built on Mars\nI cannot say more."
    answer, judge = Example(id="", context="red", response=text), SimpleNamespace(supports=supports)
    judged = asyncio.run(judge_answer(answer, judge, by_sentence=True, with_relevance=False))
    assert [claim.supported for claim in judged.claims] == [True, False, False]


def test_sentences_leave_out_headings_and_refusals():
    claims = ["Bake at 3.5 bar.", "Dr. Li left the U.S. on Jan. 5.", 'He said "I can\'t stay", e.g. twice.']
    text = f"## Title\n**Steps:**\n1. {' '.join(claims)}\nI cannot say more. The passages do not mention it."
    assert sentences(text) == claims


def test_a_sentence_is_supported_only_if_no_copy_of_it_is_flagged():
    answer = Example(id="", context="", response="ZEUS BUILT IT. Zeus built it. It stands.")
    assert [is_clear(answer, text, [Span(0, 14)]) for text in sentences(answer.response)] == [False, True]
    with pytest.raises(ValueError, match="not a sentence"):
        is_clear(answer, "It was built by Zeus.", [])


def test_a_rule_reads_answers_in_place_and_is_set_beside_the_labels(sopo, tmp_path):
    true, new, swapped = (
        "The door is red.",
        "Seven ancient kings painted every wall purple.",
        "The red is door.",
    )
    answers = {"careful": [true], "wild": [true, new, swapped]}
    rows = [
        {
            "id": f"{name}{n}",
            "model": name,
            "question": f"Door {n}?",
            "context": true,
            "response": " ".join(said),
        }
        | {"split": "test", "spans": [[len(true) + 1, len(" ".join(said))]] if said[1:] else []}
        for name, said in answers.items()
        for n in range(3)
    ]
    data, out = save(tmp_path / "rows.jsonl", rows), tmp_path / "out"
    flags = [
        "--by",
        "model",
        "--generators",
        "wild,careful",
        "--detector",
        "word-overlap",
        "--claims",
        "sentences",
    ]
    code, output, errors = sopo("factuality", data, *flags, "--out", out, "--json")
    assert code == 0, errors
    assert json.loads(output)["judges"]["word-overlap (detector)"]["calls"] == len(rows)

    script = runpy.run_path(str(ROOT / "eval/judge_agreement.py"))
    agreement, precision = script["tables"](
        *script["count"](load(out / "verdicts.jsonl"), load_examples(str(data), "test"))
    )
    assert [cell.split()[0] for cell in agreement.rows[0][1:]] == ["75.00", "50.00", "100.00", "100.00"]
    assert [[cell.split()[0] for cell in row] for row in precision.rows] == [
        ["careful", "100.00", "100.00"],
        ["wild", "33.33", "66.67"],
    ]
