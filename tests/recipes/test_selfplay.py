import json
import shutil
from collections import Counter
from dataclasses import replace
from statistics import fmean

import pytest

from sopo import Example, Span, load_examples
from sopo.core.example import Passages
from sopo.core.seeds import digest
from sopo.data.fields import read_context
from sopo.recipes.config import SelfPlayConfig
from sopo.recipes.selfplay.results import best_stage
from sopo.recipes.selfplay.rounds import pools_hash
from sopo.recipes.selfplay.rows import Pools, mix, read_pools, scoring_rows, write_beside
from tests.support.examples import load, save
from tests.support.models import write_encoder
from tests.support.runs import COLOURS, flags, launch, same_weights
from tests.support.serving import ENVIRONMENT, IN_PROCESS


@pytest.fixture
def game_settings(judged, tmp_path):
    rows = [
        {"context": f"{n}: {colour}", "response": f"It is {colour}."} for n, colour in enumerate(COLOURS * 4)
    ]
    return judged("entailment") | {
        "selfplay.faithful": save(tmp_path / "faithful.jsonl", rows),
        "selfplay.rewrites": 16,
        "generator.prompt": "plant-brief",
        "generator.swap_steps": 70,
        "generator.swap_learning_rate": 1e-2,
        "generator.steps": 2,
        "generator.prompts_per_step": 4,
        "generator.max_tokens": 24,
        "generator.learning_rate": 1e-4,
        "train.steps": 2,
        "eval.every": 0,
        "out": tmp_path / "game",
    }


@pytest.fixture
def selfplay(sopo, guesser, game_settings):
    return lambda **changes: sopo("selfplay", guesser, *flags(game_settings | changes))


def test_a_teacher_that_reads_columns_is_refused_at_once(selfplay, tmp_path):
    code, _, errors = selfplay(**{"teacher.style": "hint-column"})
    assert (code, "no further columns" in errors, (tmp_path / "game").exists()) == (2, True, False)


def test_columns_do_not_change_the_identity_of_a_stored_run():
    example = Example(id="a", context="c", response="r", columns={"note": "n"})
    fields = {
        "id": "a",
        "context": "c",
        "response": "r",
        "question": None,
        "spans": (),
        "task": "",
        "source_id": "",
        "label": None,
    }
    stored = {"labelled": [fields], "faithful": [], "validation": [], "test": []}
    assert pools_hash(Pools([example], [], [], [])) == digest(stored)


def test_a_round_on_two_ranks_with_validation(guesser, game_settings, tmp_path):
    changes = {"selfplay.rounds": 1, "sft.steps": 1, "eval.every": 1}
    result = launch("--module", "sopo", "selfplay", guesser, *flags(game_settings | changes), ranks=2)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("pass a gate %") == 1
    played = tmp_path / "game" / "round-1"
    assert len(load(played / "rewrites.jsonl")) == 16
    assert load(played / "detector/validation.jsonl")[-1]["step"] == 2


@pytest.mark.vllm
def test_one_vllm_engine_serves_every_stage(guesser, game_settings, tmp_path, monkeypatch):
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    result = launch(
        "-m",
        "sopo",
        "selfplay",
        guesser,
        *flags(game_settings | IN_PROCESS),
        "--selfplay.rounds=1",
        launcher="fork",
    )
    assert result.returncode == 0, result.stderr
    for stage in ("generator", "detector"):
        assert load(tmp_path / "game/round-1" / stage / "metrics.jsonl")[-1]["logprob_gap"] < 1e-3


def test_two_rounds_resume_at_any_stage(selfplay, tmp_path):
    game, settings = tmp_path / "game", {"selfplay__control": True, "sft__steps": 1}
    code, _, errors = selfplay(selfplay__rounds=1, **settings)
    assert code == 0, errors
    code, output, errors = selfplay(selfplay__rounds=2, **settings)
    assert code == 0, errors
    assert "round-1" not in errors

    last = game / "round-2"
    rewrites, figures = load(last / "rewrites.jsonl"), json.loads((last / "round.json").read_text())
    passed = [row for row in rewrites if row["planted"]]
    assert figures["gate_pass_rate"] == len(passed) / 16
    assert figures["fool_rate"] == fmean(
        row["details"]["fooled"] for row in passed if "fooled" in row["details"]
    )
    for name in ("detector", "control"):
        summary = json.loads((last / name / "summary.json").read_text())
        assert figures["span_f1"][name] == pytest.approx(summary["span_f1"]["final"])
        assert len(load(last / name / "metrics.jsonl")) == 2
    assert any(line["grad_norm"] for line in load(last / "generator/metrics.jsonl"))
    assert {row["labelled_by"] for row in load(last / "planted.jsonl")} == {"model"}
    for example in load_examples(str(last / "planted.jsonl"), "train"):
        assert example.quotes
        assert not any(quote in example.context for quote in example.quotes)
    kinds = {
        name: [
            row["id"].split("-")[0] for row in load(last / f"{name}-data.jsonl") if row["split"] == "train"
        ]
        for name in ("detector", "control")
    }
    assert kinds["detector"] == ["planted"] * 4 + ["faithful"] + ["labelled"] * 3
    assert kinds["control"] == ["hallucinated"] * 4 + kinds["detector"][4:]

    unbroken = shutil.copytree(last, tmp_path / "unbroken")
    for lost in ("rewrites.jsonl", "planted.jsonl", "round.json", "generator/summary.json"):
        (last / lost).unlink()
    for stage in ("generator", "detector"):
        shutil.rmtree(last / stage)
    assert selfplay(selfplay__rounds=2, **settings)[:2] == (0, output)
    assert same_weights(last / "detector/model", unbroken / "detector/model")

    code, _, errors = selfplay(selfplay__rewrites=8, **settings)
    assert (code, "selfplay.rewrites" in errors) == (2, True)


@pytest.mark.parametrize("answer", ["tags", "verdicts"])
def test_any_student_plays_against_both_controls(selfplay, guesser, tmp_path, answer):
    settings = {"student.answer": answer, "generator.model": guesser.parent / "sft/model", "sft.steps": 2}
    settings |= {"selfplay.rounds": 1, "selfplay.control": True, "selfplay.untrained_control": True}
    if answer == "tags":
        settings |= {"student.model": write_encoder(tmp_path / "encoder"), "sft.batch_size": 4}
        settings |= {"train.steps": 0, "train.learning_rate": 1e-6, "eval.every": 20}
    code, output, errors = selfplay(**settings)
    assert code == 0, errors
    assert "untrained planting" in (tmp_path / "game/rounds.md").read_text()
    played, stage = tmp_path / "game/round-1", "sft/" * (answer == "tags")
    figures = json.loads((played / "round.json").read_text())["span_f1"]
    for name in ("detector", "control", "untrained"):
        assert len(load(played / name / f"{stage}metrics.jsonl")) == 2
        summary = json.loads((played / name / "summary.json").read_text())
        assert figures[name] == pytest.approx(summary["span_f1"]["final"])
        assert not (played / name / "eval/base").exists()
    first = json.loads((tmp_path / "game/round-0/detector/summary.json").read_text())
    assert figures["before"] == pytest.approx(first["span_f1"]["final"])
    assert selfplay(**settings)[:2] == (0, output)


def test_the_best_detector_may_be_one_that_saw_no_planted_rows(tmp_path):
    def validate(stage, *scores):
        (tmp_path / stage).mkdir(parents=True, exist_ok=True)
        lines = [{"format_version": 1, "span": {"f1": score}} for score in scores]
        save(tmp_path / stage / "validation.jsonl", lines)

    validate("round-0/detector/sft", 0.4)
    assert best_stage(tmp_path, 1) == tmp_path / "round-1/detector"  # It was not validated.
    validate("round-1/detector", 0.3)
    assert best_stage(tmp_path, 1) == tmp_path / "round-0/detector"
    validate("round-1/control", 0.5, 0.2)
    assert best_stage(tmp_path, 1) == tmp_path / "round-1/control"
    validate("round-1/detector", 0.5)
    assert best_stage(tmp_path, 1) == tmp_path / "round-1/detector"


def test_a_stage_can_be_scored_on_its_validation_rows():
    held_out = [Example(id="v", context="red", response="It is red.", source_id="s")]
    validation, test = scoring_rows(Pools([], [], held_out, held_out))
    assert validation["source_id"] != test["source_id"]


def test_half_of_the_faithful_rows_are_the_generators_own():
    faithful = Example(id="f", context="red", response="It is red.")
    false = Example(id="p", context="red", response="It is blue.", spans=(Span(6, 10),))
    config = SelfPlayConfig(train={"steps": 1, "prompts_per_step": 20})
    rows = mix(config, Pools([false], [faithful], [], []), [false, *[faithful] * 5], 1)
    kinds = [(row["id"].split("-")[0], row.get("labelled_by")) for row in rows]
    assert Counter(kinds) == {
        ("planted", "model"): 10,
        ("reworded", "model"): 2,
        ("faithful", None): 2,
        ("labelled", None): 6,
    }


@pytest.mark.parametrize("passages", [["The sky is red. So is the sea.", "Grass is green."], ["..."]])
def test_a_twin_is_a_planted_response_whose_context_holds_the_new_sentence(passages):
    faithful = Example(id="f", context=Passages.of(passages), response="It is red.")
    false = replace(faithful, response="It is red. It rains.", spans=(Span(11, 20),))
    config = SelfPlayConfig(
        train={"steps": 1, "prompts_per_step": 20},
        selfplay={"twin_share": 0.75},
        generator={"writes": "sentence", "prompt": "plant-sentence"},
    )
    pools = Pools([false], [faithful], [], [])
    rows = mix(config, pools, [false], 1)
    twins = [row for row in rows if row["id"].startswith("twin")]
    assert (len(rows), len(twins)) == (20, 3)
    for twin in twins:
        assert (twin["response"], twin["spans"], twin["labelled_by"]) == (false.response, [], "model")
        grown = read_context(twin["context"], "twin")
        assert grown.count(" It rains.") == 1
        assert grown.replace(" It rains.", "") == faithful.context
        assert len(replace(false, context=grown).passages) == len(passages)
    assert not any("labelled_by" in row for row in mix(config, pools, [], 1))


def test_a_source_of_the_control_holds_no_row_twice():
    faithful = Example(id="f", context="red", response="It is red.", source_id="s")
    false = replace(faithful, id="p", response="It is blue.", spans=(Span(6, 10),))
    config = SelfPlayConfig(train={"steps": 1, "prompts_per_step": 20})
    rows = mix(config, Pools([false, faithful], [faithful], [], []), [], 1)
    assert len({(row["source_id"], row["response"]) for row in rows}) == 20
    assert len({row["source_id"] for row in rows}) == 13  # the copies of the false row


def test_a_begun_stage_keeps_its_rows(tmp_path):
    stage = tmp_path / "detector"
    write_beside(stage, "data", [{"id": "unused"}])
    write_beside(stage, "data", [{"id": "begun"}])
    stage.mkdir()
    write_beside(stage, "data", [{"id": "later"}])
    assert load(tmp_path / "detector-data.jsonl") == [{"id": "begun"}]


def test_a_generator_that_plants_nothing_stops_the_run(selfplay, tmp_path):
    code, _, errors = selfplay(generator__swap_steps=0)
    assert (code, "rewards tie in 100% of the groups" in errors) == (1, True)
    assert not (tmp_path / "game/round-1/detector").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"selfplay.faithful": ""}, "no faithful responses"),
        ({"selfplay.planted_share": 0.9}, "add up to more than 1"),
        ({"generator.max_tokens": 3}, "longer than generator.max_tokens"),
        ({"sampler.backend": "vllm", "generator.model": "other"}, "vllm-server"),
        ({"generator.writes": "sentence"}, "plant-sentence"),
        ({"selfplay.twin_share": 0.5}, "needs generator.writes sentence"),
        ({"generator.prompt": "absent"}, "plant-brief"),
    ],
)
def test_what_cannot_be_played_is_refused_before_any_work(selfplay, tmp_path, changes, message):
    code, _, errors = selfplay(**changes)
    assert (code, message in errors, (tmp_path / "game").exists()) == (2, True, False), errors


def test_faithful_rows_from_a_held_out_source_are_left_out(tmp_path):
    row = {"response": "Yes.", "spans": []}
    labelled = [
        row | {"id": s, "context": f"The {s} text", "split": s, "source_id": s} for s in ("train", "test")
    ]
    others = [("The  test text\n", "a"), ("Cut another way", "test"), ("A new text", "b")]
    faithful = [row | {"context": context, "source_id": source} for context, source in others]
    config = SelfPlayConfig(
        data={"source": str(save(tmp_path / "labelled.jsonl", labelled)), "validation_share": 0},
        selfplay={"faithful": str(save(tmp_path / "faithful.jsonl", faithful))},
        eval={"every": 0},
    )
    assert [example.context for example in read_pools(config).faithful] == ["A new text"]
