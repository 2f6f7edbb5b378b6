"""Verdicts in place, from the cold start to detection."""

import json

import pytest
import torch

from sopo import Detector, InputError, SopoError, load_examples
from sopo.config_files import load_config
from sopo.core.chat import user
from sopo.core.prompts import student_prompt
from sopo.core.verdicts import judged_spans
from sopo.engines.loading import load_renderer
from sopo.selftest.learning import colour_rows
from sopo.training.data import read_inputs
from sopo.training.run.folder import RunFolder
from tests.support.examples import load, save
from tests.support.models import stock_model, write_model
from tests.support.runs import flags, history, launch

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("verdicts")
    rows = colour_rows(90, "train") + colour_rows(12, "validation") + colour_rows(12, "test")
    model = write_model(folder / "random", num_hidden_layers=3, initializer_range=0.05)
    (folder / "config.toml").write_text(f"""
        student = {{ model = "{model}", answer = "verdicts", layers = 2 }}
        data = {{ source = "{save(folder / "data.jsonl", rows)}" }}
        sft = {{ steps = 4, batch_size = 8, learning_rate = 5e-3, revise_share = 0.5 }}
        train = {{ steps = 3, prompts_per_step = 4, learning_rate = 1e-3 }}
        rollout = {{ max_turns = 3, max_turn_tokens = 16, max_episode_tokens = 512 }}
        learner = {{ zero_stage = 0 }}
        eval = {{ every = 0 }}
    """)
    return folder / "config.toml"


@pytest.fixture
def train(sopo, config, tmp_path):
    def run(out="run", **settings):
        code, _, errors = sopo("train", config, "--out", tmp_path / out, *flags(settings))
        assert code == 0, errors
        return tmp_path / out

    return run


def test_a_trained_model_gives_the_same_verdicts_everywhere(train, sopo, config, tmp_path):
    run = train(sft__steps=45, sft__eval_every=15, train__steps=0)
    data, card = config.with_name("data.jsonl"), json.loads((run / "model/sopo.json").read_text())
    validations = load(run / "sft/validation.jsonl")
    best = max(reversed(validations), key=lambda line: line["span"]["f1"])
    assert [line["step"] for line in validations] == [15, 30, 45]
    assert (card["answer"], card["threshold"]) == ("verdicts", best["threshold"])
    assert json.loads((run / "summary.json").read_text())["span_f1"]["final"] > 0.9

    assert sopo("eval", "--model", run / "model", "--data", data, "--out", tmp_path / "eval")[0] == 0
    assert sopo("detect", data, "--model", run / "model", "--out", tmp_path / "checked.jsonl")[0] == 0
    files = (
        run / "eval/sft/predictions.jsonl",
        tmp_path / "eval/predictions.jsonl",
        tmp_path / "checked.jsonl",
    )
    found = [[[span["text"] for span in line["spans"]] for line in load(path)[-12:]] for path in files]
    assert found[0] == found[1] == found[2]

    example, renderer = load_examples(str(data))[0], load_renderer(run / "model")
    opening = renderer.prompt([user(student_prompt("verdicts", "verdicts").fill(example))])
    fed, places = renderer.feed(example.response, judged_spans(example.response))
    logits = stock_model(run / "model")(torch.tensor([opening + fed])).logits[0, len(opening) - 1 :]
    expected = logits[places][:, renderer.choices].softmax(-1)[:, 1].tolist()
    every = Detector(run / "model", threshold=0).detect(example.context, example.response)
    assert [span.agreement for span in every.spans] == pytest.approx(expected, abs=1e-5)

    detector = Detector(run / "model")
    assert detector.detect("red blue " * 1500, example.response).windows > 1
    assert detector.detect("red", "It is red. " * 900).failure == "too_long"
    with pytest.raises(InputError, match="a chat endpoint cannot"):
        Detector(run / "model", "http://127.0.0.1:9/v1")


@pytest.mark.parametrize(
    "settings",
    [
        {"learner.zero_stage": 3, "rollout.temperature": 0.7},
        {"learner.frozen_layers": 1, "reward.function": "additive", "reward.rescue": 0.1},
        {"lora.rank": 2, "teacher.style": "question", "rollout.margin_notes": True},
    ],
)
def test_rl_has_hints_and_resumes_to_the_same_weights(train, settings):
    whole = train("whole", **settings)
    for line in load(whole / "metrics.jsonl"):
        assert line["turns"] > 1 and line["grad_norm"] > 0 and line["logprob_gap"] < 1e-5
    train("parts", train__steps=2, **settings)
    parts = train("parts", **settings)
    assert history(whole)[:2] == history(parts)[:2]
    (group, *_) = RunFolder(whole).read_rollouts(1)
    assert all(len(turn.ids) == len(turn.places) == 3 for t in group.trajectories for turn in t.turns)


def test_rl_shows_the_margin_notes_that_the_cold_start_teaches(train, config):
    run = train(rollout__margin_notes=True, train__steps=1)
    decode = load_renderer(run / "model").tokenizer.decode
    episodes = [t.turns for group in RunFolder(run).read_rollouts(1) for t in group.trajectories]
    revisions = [turns[:2] for turns in episodes if len(turns) > 1]
    assert revisions
    for first, second in revisions:
        assert "before" not in decode(first.lead_ids)
        assert decode(second.lead_ids).count("(before: no)") == len(first.spans)
        assert f"Teacher: {first.feedback.text} =>" in decode(second.lead_ids)

    inputs = read_inputs(load_config(str(config), {"rollout.margin_notes": True, "sft.revise_share": 1}))
    assert all(decode(row.ids).count("(before: ") == 3 for rows in inputs.sft_rows for row in rows)


def test_a_groups_first_turns_cost_one_pass(train):
    run = train(train__method="grpo", train__steps=1, train__prompts_per_step=1)
    ((group,), (line,)) = RunFolder(run).read_rollouts(1), load(run / "metrics.jsonl")
    assert line["packed_tokens"] == len(group.prompt_ids) + len(group.trajectories[0].turns[0].lead_ids)


def test_without_validation_a_longer_run_keeps_its_last_model(train):
    progress = train(train__steps=1) / "checkpoints/step-000001/progress.json"
    record = json.loads(progress.read_text())
    record["progress"]["best_f1"] = 2  # which no later model can reach
    progress.write_text(json.dumps(record))
    assert json.loads((train(train__steps=2) / "summary.json").read_text())["model_step"] == 2


def test_frozen_layers_do_not_change(train):
    run = train(learner__frozen_layers=1, train__steps=0)
    before, after = (stock_model(run / name).state_dict() for name in ("base", "model"))
    changed = {name.split(".")[2] for name in before if not torch.equal(before[name], after[name])}
    assert changed == {"1", "weight"}  # the second layer and the last norm


def test_the_reward_rises_where_no_constant_answer_does_well(train):
    """No constant answer scores above 0.4."""
    settings = {"train.steps": 50, "train.prompts_per_step": 8, "train.learning_rate": 3e-3}
    run = train(sft__steps=1, rollout__max_turns=2, train__max_idle_steps=50, **settings)
    scores = [line["first_turn_f1"] for line in load(run / "metrics.jsonl")]
    assert sum(scores[:5]) / 5 < 0.4 and sum(scores[-20:]) / 20 > 0.6  # single steps swing by 0.3


def test_a_corrected_command_cuts_the_model_again(train, sopo, config, tmp_path):
    def run_out_of_memory(*_):
        raise SopoError("out of memory")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sopo.training.student.load_learner", run_out_of_memory)
        assert (
            sopo("train", config, "--out", tmp_path / "run", "--student.layers=3", "--eval.base=false")[0]
            == 1
        )
    assert stock_model(train(train__steps=0) / "model").config.num_hidden_layers == 2


def test_the_other_commands_read_the_run(train, sopo, tmp_path):
    run = train()
    code, output, _ = sopo("screen", run, "--limit=4")
    assert code == 0 and all(style in output for style in ("try-again", "question", "pointer", "leak"))
    assert sopo("audit", run)[0] == sopo("report", run, "--out", tmp_path / "report.html")[0] == 0
    assert "word-overlap" in (tmp_path / "report.html").read_text()


def test_two_zero3_ranks_validate_and_step_as_one_process_does(train, config, tmp_path):
    """With one prompt a step, a rank has no work."""
    settings = {"train.prompts_per_step": 1, "sft.eval_every": 2, "learner.frozen_layers": 1}
    words = flags(settings | {"learner.zero_stage": 3, "out": tmp_path / "two"})
    done = launch("sopo/train.py", config, *words, ranks=2)
    assert done.returncode == 0 and "FutureWarning" not in done.stderr, done.stderr
    one, two = (load(run / "metrics.jsonl") for run in (train(**settings), tmp_path / "two"))
    assert [line["grad_norm"] for line in two] == pytest.approx([line["grad_norm"] for line in one], rel=1e-2)
