"""A row's further columns reach the teacher and the reward, and never the student."""

import pytest

from sopo import InputError, load_examples
from sopo.config_files import load_config
from sopo.core.prompts import student_prompt
from sopo.engines.loading import load_renderer
from sopo.training.run.folder import RunFolder
from tests.support.examples import CONTEXT, RESPONSE, load, row, save


def test_columns_survive_prepare(sopo, tmp_path):
    lines = [f'r{n},{CONTEXT} {n},{RESPONSE},"[[21, 25]]",train,why {n},x' for n in range(20)]
    (tmp_path / "rows.csv").write_text(
        "\n".join(["ID,Contexts,Answer,Labels,Fold,Reviewer note,split", *lines])
    )
    assert sopo("prepare", f"{tmp_path}/rows.csv?split=Fold", "--out", tmp_path / "parts")[0] == 0
    examples = load_examples(str(tmp_path / "parts/rl.jsonl"), "train")
    assert examples and all(
        e.columns == {"Reviewer note": f"why {e.id[1:]}", "original_split": "x"} for e in examples
    )


def test_ragtruth_gives_each_span_its_type(real_data):
    examples = load_examples(f"ragtruth:{real_data / 'ragtruth'}")
    assert all(
        len(e.columns["label_types"]) == len(e.columns["label_notes"]) == len(e.spans) for e in examples
    )
    assert "Evident Conflict" in {kind for e in examples for kind in e.columns["label_types"]}
    assert len({e.columns["model"] for e in examples}) == 6


@pytest.fixture
def noted(guesser, endpoint, tmp_path):
    """Settings for the guesser's rows with a note on each, and a teacher whose prompt shows it."""
    rows = [each | {"note": f"NOTE {each['id']}", "worth": 3} for each in load(guesser.parent / "data.jsonl")]
    (tmp_path / "style.txt").write_text("{{ columns.note }}|{{ response }}")
    endpoint.answer = lambda _: "Look again."
    teacher = {"backend": "openai", "model": "m", "base_url": endpoint.url, "style": tmp_path / "style.txt"}
    settings = {f"teacher.{name}": value for name, value in teacher.items()}
    return settings | {"data.source": save(tmp_path / "noted.jsonl", rows), "train.steps": 1}


def test_they_reach_teacher_and_reward_and_not_the_student(
    train, noted, endpoint, guesser, tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "by_worth.py").write_text("f = lambda attempt: attempt.f1 * attempt.example.columns['worth']")
    code, errors, run = train(**noted, reward__function="by_worth:f", reward__scaling="none")
    assert code == 0, errors
    groups = RunFolder(run).read_rollouts(1)
    asked = {request["messages"][0]["content"].split("|")[0] for request in endpoint.requests[1:]}
    assert asked and asked <= {group.example.columns["note"] for group in groups}
    turns = [turn for group in groups for played in group.trajectories for turn in played.turns]
    assert max(turn.reward for turn in turns) == 3
    seen = [group.prompt_ids for group in groups] + [turn.lead_ids for turn in turns]
    tokenizer = load_renderer(load_config(str(guesser)).student.model).tokenizer
    assert not any("NOTE" in tokenizer.decode(ids) for ids in seen)
    with pytest.raises(InputError, match="unknown variable columns"):
        student_prompt(str(tmp_path / "style.txt"))


def test_a_row_that_lacks_one_is_refused_before_training(train, noted):
    save(noted["data.source"], [*load(noted["data.source"]), row("bare", split="train")])
    for settings in (noted, {"data.source": noted["data.source"], "teacher.style": "hint-column"}):
        code, errors, run = train(**settings)
        assert (code, "noted.jsonl, id " in errors, "further columns" in errors, run.exists()) == (
            2,
            True,
            True,
            False,
        )


def test_model_labelled_rows_still_say_so_after_prepare(sopo, tmp_path):
    rows = [row(str(n), source_id=n, labelled_by="model:judge") for n in range(20)]
    assert sopo("prepare", save(tmp_path / "rows.jsonl", rows), "--out", tmp_path / "parts")[0] == 0
    assert {each["labelled_by"] for each in load(tmp_path / "parts/rl.jsonl")} == {"model:judge"}
