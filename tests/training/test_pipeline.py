import json
import math
import signal
from contextlib import closing

import pytest
import torch

from sopo import Example
from sopo.config import RewardConfig
from sopo.config_files import load_config
from sopo.core.answer import format_answer
from sopo.core.chat import user
from sopo.core.prompts import student_prompt
from sopo.engines.loading import load_renderer
from sopo.engines.ranks import join_ranks
from sopo.rl.packing import lay_out, pack_of
from sopo.rl.reward import with_credit
from sopo.rl.rollout import DetectionTask
from sopo.rl.trajectory import Ending, Group, Trajectory, Turn
from sopo.training.pipeline import make_stepper
from sopo.training.run.folder import RunFolder
from sopo.training.student import Student
from tests.support.examples import load, row, save
from tests.support.runs import colour_rows, history, launch, same_weights


@pytest.fixture
def remote_teacher(endpoint):
    """Gives the hint that the guesser knows."""
    endpoint.answer = lambda _: 'Does the context back up what follows "It is"?'
    names = {"backend": "openai", "model": "big", "base_url": endpoint.url, "retries": 0, "max_failures": 3}
    return {f"teacher__{name}": value for name, value in names.items()}


def test_a_run_leaves_the_documented_folder(train, guesser):
    code, errors, run = train(sft__steps=2, sft__batch_size=2, sft__revise_share=0.5)
    assert code == 0
    assert errors.index("sft: held-out") < errors.index("final: held-out") < errors.index("base: held-out")
    metrics, summary = load(run / "metrics.jsonl"), json.loads((run / "summary.json").read_text())
    assert [line["step"] for line in metrics] == [1, 2, 3]
    for line in metrics:
        assert line["grad_norm"] > 0 and line["turns"] > 1 and line["logprob_gap"] < 1e-4
        assert line["flops_computed"] > line["flops"] > 0
        groups = RunFolder(run).read_rollouts(line["step"])
        assert (len(groups), sum(group.kept for group in groups)) == (4, line["kept_groups"])
        versions = {turn.policy_version for g in groups for t in g.trajectories for turn in t.turns}
        assert versions == {line["step"] - 1}
    assert set(summary["span_f1"]) == {"base", "sft", "final", "flag_all", "word_overlap"}
    assert load_config(str(run / "config.toml")).sft.steps == 2
    assert json.loads((run / "run.json").read_text())["data"]["sha256"]
    assert {"sopo.json", "chat_template.jinja", "tokenizer.json"} <= {
        p.name for p in (run / "model").iterdir()
    }


def test_the_reward_rises(train, tmp_path):
    rows = [line | {"spans": [[6, 9]]} for split in ("train", "test") for line in colour_rows(8, split)]
    data = save(tmp_path / "always-red.jsonl", rows)
    _, _, run = train(
        data__source=data, train__steps=12, rollout__group_size=8, train__learning_rate=3e-3, eval__every=0
    )
    scores = [line["first_turn_f1"] for line in load(run / "metrics.jsonl")]
    assert scores[0] < 0.55 and scores[-1] > 0.8


def test_the_rescue_teaches_the_first_turn_where_every_first_answer_is_equally_wrong(guesser):
    config, example = (
        load_config(str(guesser)),
        Example(id="a", context="red", response="It is red. It is blue."),
    )
    renderer = load_renderer(config.student.model)
    prompt = renderer.prompt([user(student_prompt("brief").fill(example))])
    wrong, right = (renderer.answer(format_answer([colour])) for colour in ("red", "blue"))
    hint = renderer.follow_up(wrong, "Try again.")

    def after_a_step(rescue):
        group = Group(example, prompt)
        for _ in range(8):
            turns = [
                Turn([], wrong, [0.0] * len(wrong), ""),
                Turn(hint, right, [0.0] * len(right), "", score=1),
            ]
            group.trajectories.append(Trajectory(turns, Ending.SOLVED))
        group = with_credit(group, RewardConfig(rescue=rescue))
        student = Student(config, None, renderer, join_ranks())
        task = DetectionTask(student_prompt("brief"), None, config.rollout, config.reward_rules)
        with closing(make_stepper(config, student, config.student.model, task, [example])) as stepper:
            if group.kept:
                stepper.policy.apply([group], 1e-3)
            row = lay_out(prompt, [Turn([], right, [], "")])
            return stepper.policy.learner.policy(pack_of([row]), 1.0)[0].sum().exp().item()

    assert after_a_step(0.1) > 1.1 * after_a_step(0.0)


def test_a_reward_is_asked_once_for_each_turn_on_two_ranks(guesser, tmp_path):
    """A reward that draws at random would otherwise give the ranks different advantages."""
    (tmp_path / "counted.py").write_text(
        f"def pay(attempt):\n    open({str(tmp_path / 'calls')!r}, 'a').write('.')\n    return attempt.f1\n"
    )
    words = [
        "train",
        str(guesser),
        "--reward.function=counted:pay",
        "--train.steps=1",
        f"--out={tmp_path}/run",
    ]
    (tmp_path / "start.py").write_text(
        f"import sys, sopo.cli\nsys.path.append({str(tmp_path)!r})\nsys.exit(sopo.cli.main({words!r}))"
    )
    result = launch(tmp_path / "start.py", ranks=2)
    assert result.returncode == 0, result.stderr
    turns = sum(len(group.turns) for group in RunFolder(tmp_path / "run").read_rollouts(1))
    assert len((tmp_path / "calls").read_text()) == turns


def test_a_run_with_hooks_keeps_its_teacher_and_its_tools(train, sopo, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "hooked.py").write_text(
        "def pay(attempt):\n    return 3 * attempt.f1\n"
        "def credit(rewards, example):\n    return [[r - 1 for r in each] for each in rewards]\n"
    )
    code, errors, run = train(reward__function="hooked:pay", reward__advantage="hooked:credit")
    turns = [
        turn for group in RunFolder(run).read_rollouts(1) for t in group.trajectories for turn in t.turns
    ]
    assert code == 0 and any(turn.feedback for turn in turns)
    assert all(turn.advantage == pytest.approx(3 * turn.score - 1) for turn in turns)
    assert "flags everything" not in errors and "empty on 0% of hallucinated" in errors
    assert [
        sopo(*words, run)[0] for words in (["audit"], ["compare"], ["report", "--out", run / "r.html"])
    ] == [0] * 3


def test_the_model_with_the_best_validation_score_is_kept(train, sopo, guesser, tmp_path):
    _, _, run = train(eval__every=1, train__steps=4, train__learning_rate=0.3)
    scores = [line["span"]["f1"] for line in load(run / "validation.jsonl")]
    assert scores[-1] < max(scores)
    flags = ["--data", load_config(str(guesser)).data.source, "--split", "validation", "--json"]
    output = sopo("eval", "--model", run / "model", "--out", tmp_path / "eval", *flags)[1]
    assert json.loads(output)["span"]["f1"] == max(scores)


def test_the_cold_start_keeps_its_best_model_and_not_its_last(train):
    settings = {"sft.steps": 6, "sft.eval_every": 1, "sft.learning_rate": 0.1, "learner.warmup_share": 1}
    _, _, run = train(train__steps=0, eval__split="validation", sft__batch_size=4, **settings)
    scores = [line["span"]["f1"] for line in load(run / "sft/validation.jsonl")]
    assert json.loads((run / "summary.json").read_text())["span_f1"]["sft"] == max(scores) > scores[-1]
    assert not list(run.glob("checkpoints/*"))


@pytest.mark.parametrize("method", ["grpo", "capo"])
def test_the_baselines_take_one_turn_and_no_teacher(train, method):
    _, _, run = train(train__method=method, train__steps=1)
    (line,) = load(run / "metrics.jsonl")
    assert (line["turns"], line["teacher_calls"], line["grad_norm"] > 0) == (1, 0, True)


def test_the_seed_decides_the_rollouts(train):
    runs = [history(train(f"run{n}", seed=seed, train__steps=1)[2]) for n, seed in enumerate([1, 1, 2])]
    assert runs[0] == runs[1]
    assert runs[0][1] != runs[2][1]


def test_kl_temperature_and_several_updates_a_batch(train):
    _, _, run = train(
        loss__kl=0.1, rollout__temperature=0.6, train__updates_per_batch=2, learner__zero_stage=3
    )
    lines = load(run / "metrics.jsonl")
    assert lines[0]["kl"] < 1e-8 < lines[-1]["kl"]
    assert max(line["logprob_gap"] for line in lines) < 1e-4


def test_refills_replace_only_tied_groups_and_are_bounded(train):
    _, _, run = train(
        train__refill_rounds=2, rollout__group_size=2, train__prompts_per_step=8, train__method="grpo"
    )
    lines = load(run / "metrics.jsonl")
    assert all(8 < line["groups"] <= 24 and 0 < line["kept_groups"] <= 8 for line in lines)
    drawn = [group.example.id for step in (1, 2, 3) for group in RunFolder(run).read_rollouts(step)]
    assert len(set(drawn[:10])) == len(set(drawn[10:20])) == 10


@pytest.mark.parametrize(
    ("idle", "cause"), [(2, "2 steps in a row had nothing"), (10, "none of the 3 steps")]
)
def test_a_run_in_which_every_group_ties_is_no_success(train, tiny, idle, cause):
    code, errors, run = train(student__model=tiny(), train__max_idle_steps=idle, train__refill_rounds=1)
    assert (code, (run / "summary.json").exists()) == (1, False)
    assert cause in errors and "cannot be parsed. Raise rollout.max_turn_tokens" in errors.splitlines()[-1]
    assert list(run.glob("checkpoints/step-*"))
    assert all(line["logprob_gap"] < 1e-4 for line in load(run / "metrics.jsonl"))


def test_a_teacher_that_stays_down_stops_the_run_resumably(
    train, endpoint, remote_teacher, monkeypatch, tmp_path
):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    working, steps = endpoint.answer, tmp_path / "run" / "rollouts"
    endpoint.answer = lambda request: 503 if steps.exists() else working(request)
    code, errors, run = train(**remote_teacher, teacher__patience=0.2)
    assert (code, len(load(run / "metrics.jsonl"))) == (1, 1)
    assert "the teacher failed" in errors
    endpoint.answer = working
    code, errors, _ = train(**remote_teacher)
    assert (code, len(load(run / "metrics.jsonl"))) == (0, 3)
    assert "step-000001" in errors
    assert not any(b"sk-secret" in path.read_bytes() for path in run.rglob("*") if path.is_file())


def test_validation_has_its_own_temperature_and_counts_cut_answers(train):
    def outputs(run):
        return [line["output"] for line in load(run / "eval/sft/predictions.jsonl")]

    settings = {"train.steps": 0, "sft.steps": 1, "sft.eval_every": 1}
    _, greedy_errors, greedy = train("greedy", **settings)
    _, errors, hot = train("hot", eval__temperature=50, **settings)
    assert outputs(greedy) != outputs(hot) and "cut by the token limit" not in greedy_errors
    (line,) = load(hot / "sft/validation.jsonl")
    assert json.loads((hot / "model/sopo.json").read_text())["temperature"] == 50
    assert line["temperature"] == 50 and f"{line['cut']} of 6 cut by the token limit" in errors


def test_scores_at_two_temperatures_are_not_compared(train):
    run = train(train__steps=1)[2]
    assert max(line["span"]["f1"] for line in load(run / "validation.jsonl")) > 0
    assert train(train__steps=2, eval__temperature=50)[0] == 0  # no answer parses, so the last model ties
    assert json.loads((run / "summary.json").read_text())["model_step"] == 2


def test_a_finished_model_has_a_card_and_others_can_read_it(train, endpoint, remote_teacher, tmp_path):
    from huggingface_hub import ModelCard

    _, _, run = train(**remote_teacher, train__steps=1, reward__discount=0.3)
    card, summary = ModelCard.load(run / "model/README.md"), json.loads((run / "summary.json").read_text())
    assert card.data.library_name == "transformers" and "| reward.discount | 0.3 |" in card.text
    assert f"| This model | {100 * summary['span_f1']['final']:.2f} |" in card.text
    assert str(tmp_path.parent) not in card.content and str(endpoint.server_port) not in card.content
    usual = (run / "summary.json").stat().st_mode
    assert {path.stat().st_mode for path in [*run.rglob("*.safetensors"), *run.glob("model/*")]} == {usual}


def test_leaks_are_withheld_and_logged(train, endpoint, remote_teacher):
    endpoint.answer = lambda _: "red, blue or green?"
    _, _, run = train(**remote_teacher, train__steps=1)
    (line,) = load(run / "metrics.jsonl")
    assert (line["leak_rate"], line["turns"]) == (1, 1)
    assert line["teacher_calls"] == 2 * line["endings"]["hint_withheld"]


def test_a_local_model_can_teach(train, guesser, tmp_path):
    (tmp_path / "style.txt").write_text(load_config(str(guesser)).student.prompt + " {{ response }}")
    teacher = {"backend": "local", "model": load_config(str(guesser)).student.model, "max_tokens": 200}
    teacher |= {"style": tmp_path / "style.txt", "leak_guard": "count"}
    _, _, run = train(train__steps=1, **{f"teacher__{key}": value for key, value in teacher.items()})
    (line,) = load(run / "metrics.jsonl")
    assert line["teacher_tokens"] > 0 and line["turns"] > 1


def test_overlong_rows_are_refused_or_skipped_by_name(train, tmp_path):
    rows = [*colour_rows(8, "train"), row("long", context="is " * 600), *colour_rows(2, "test")]
    settings = {
        "data__source": save(tmp_path / "d.jsonl", rows),
        "data__validation_share": 0,
        "eval__every": 0,
    }
    code, errors, _ = train(**settings)
    assert (code, "id long: needs" in errors) == (2, True)
    _, _, run = train(**settings, data__overlong="skip", train__steps=1)
    assert json.loads((run / "run.json").read_text())["skipped"] == ["id long"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"rollout__max_episode_tokens": 4096}, "holds 2,048"),
        ({"sampler__cache_gb": 1e-5}, "cache_gb holds 39"),
    ],
)
def test_an_episode_that_cannot_fit_is_refused_before_the_run_begins(train, settings, cause):
    code, errors, run = train(**settings)
    assert (code, cause in errors, run.exists()) == (2, True, False)


def test_in_bf16_sampler_and_trainer_agree_closely_enough_to_train(train):
    _, _, run = train(student__precision="bf16")
    for line in load(run / "metrics.jsonl"):
        assert 0 < line["logprob_gap"] < 0.02 and line["masked"] == 0 and line["grad_norm"] > 0


def test_a_folder_of_other_files_is_left_alone(train, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "config.toml").write_text("mine")
    assert train()[0] == 2
    assert (tmp_path / "run" / "config.toml").read_text() == "mine"


@pytest.mark.slow
def test_metrics_reach_tensorboard_and_wandb(train, monkeypatch, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("WANDB_DATA_DIR", str(tmp_path / "data"))
    _, _, run = train(log__tensorboard=True, log__wandb_project="sopo", log__group="two-turns")
    events = EventAccumulator(str(run / "tensorboard")).Reload().Scalars("reward")
    assert [e.value for e in events] == pytest.approx(
        [line["reward"] for line in load(run / "metrics.jsonl")]
    )
    logged = next(run.glob("wandb/offline-*/*.wandb")).read_bytes()
    assert b"first_turn_f1" in logged and b"two-turns/seed-1" in logged
    (dialogue,) = EventAccumulator(str(run / "tensorboard")).Reload().Tensors("dialogues/1/text_summary")
    assert b"\n    Teacher: " in dialogue.tensor_proto.string_val[0]
    assert "Teacher: " in next(run.glob("wandb/offline-*/files/media/table/*.json")).read_text()


@pytest.mark.slow
def test_the_launcher_on_two_zero3_ranks_takes_the_same_steps_as_one_process(train, guesser, tmp_path):
    options = ["--out", tmp_path / "two", "--learner.zero_stage", 3]
    result = launch("sopo/train.py", guesser, *options, ranks=2, launcher="deepspeed")
    assert result.returncode == 0, result.stderr
    one, two = (load(run / "metrics.jsonl") for run in (train()[2], tmp_path / "two"))
    for ours, theirs in zip(one, two, strict=True):
        assert ours["reward"] == theirs["reward"]
        assert math.isclose(ours["grad_norm"], theirs["grad_norm"], rel_tol=1e-3)
        assert theirs["logprob_gap"] < 1e-4
    assert result.stdout.count("flag everything") == 1 and "FutureWarning" not in result.stderr


def test_the_demo_prints_four_scores_a_dialogue_and_its_caveat(sopo, guesser, tmp_path):
    config = load_config(str(guesser))
    flags = ["--student.model", config.student.model, "--data.source", config.data.source]
    code, output, errors = sopo("demo", "--out", tmp_path, "--sft.steps", 1, "--train.steps", 2, *flags)
    assert code == 0 and errors.startswith("Loading torch")
    assert all(part in output for part in ("base model", "cold start", "flag everything", "miniature"))
    assert "teacher   Does the context" in output
    assert "cold start" in (tmp_path / "report.html").read_text()
    assert not same_weights(tmp_path / "sft" / "model", guesser.parent / "sft" / "model")


def test_the_cold_start_thins_clean_rows_and_computes_a_sources_context_once(train, tmp_path):
    rows = [
        row(f"{source}-{n}", context=f"{source} " + "is " * 200, **({"spans": []} if n > 2 else {}))
        for source in range(6)
        for n in range(5)
    ]
    settings = {"data.source": save(tmp_path / "d.jsonl", rows), "sft.steps": 2, "sft.batch_size": 3}
    _, _, run = train(**settings, sft__clean_share=0, train__steps=0)
    first, second = load(run / "sft/metrics.jsonl")
    assert 200 < first["packed_tokens"] == second["packed_tokens"] < 400


def test_a_full_disk_ends_in_one_message_and_the_run_resumes(train, monkeypatch):
    save = torch.save
    with monkeypatch.context() as patch:
        patch.setattr(torch, "save", lambda state, *_, **__: save(state, "/dev/full"))
        code, errors, _ = train()
    assert (code, "the disk may be full" in errors, "Traceback" in errors) == (1, True, False)
    assert train()[0] == 0


def test_sigterm_with_wandb_on_ends_in_one_message(train, monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(RunFolder, "record_step", lambda *_: signal.raise_signal(signal.SIGTERM))
    code, errors, _ = train(log__wandb_project="sopo")
    assert (code, errors.count("sopo: "), "Traceback" in errors) == (130, 1, False)
