import asyncio
import json
import math
import re
import signal
from contextlib import closing
from itertools import count
from types import SimpleNamespace

import pytest
import torch

from sopo import Example, InputError, Score, train_task
from sopo.config import LearnerConfig
from sopo.config_files import read_config
from sopo.core.prompts import Prompt
from sopo.core.seeds import derive_random
from sopo.engines.learning.learner import load_learner
from sopo.engines.learning.policy import Policy
from sopo.engines.loading import load_model, load_renderer
from sopo.engines.ranks import join_ranks
from sopo.recipes.factuality.judging import Claim, Judged
from sopo.recipes.factuality.scores import measures
from sopo.recipes.factuality.substance import common_words, substance
from sopo.recipes.factuality.training.config import REWARDS, FactualityConfig, FactualitySection, Family
from sopo.recipes.factuality.training.offline import PreferenceUpdate, choose_rows
from sopo.recipes.factuality.training.prompts import Prompts, read_prompts
from sopo.recipes.factuality.training.rewards import Reward
from sopo.recipes.factuality.training.samples import Sample
from sopo.recipes.factuality.training.task import AnswerTask, Grader
from sopo.rl.packing import TrainingRow
from sopo.rl.scored_task import ScoredEpisodes
from sopo.rl.trajectory import Group, Trajectory, Turn
from tests.support.examples import load, row, save
from tests.support.models import stock_logprobs, stock_model, write_model
from tests.support.runs import ROOT, flags, launch, same_weights

FACTS = ["It is red.", "It is blue.", "It is green.", "It is pink."]
PROMPT = Example(id="p", context="red blue", question="Is the door red?", response="")
TEMPLATE = Prompt("{{ context }}", "the test", shows="context")


def judge(request):
    """Red and blue are supported, and blue is irrelevant."""
    prompt = request["messages"][-1]["content"]
    kind, text = (re.findall(r"^(Text|Claim|Statement): (.*)", prompt, re.M) or [("Claim", "")])[-1]
    if kind == "Text":
        return json.dumps({"claims": text.split(" and ")})
    holds = re.search("red|blue", text) if kind == "Claim" else "blue" not in text
    return "Yes" if holds else "No"


@pytest.fixture(scope="module")
def writer(tmp_path_factory):
    """A config whose small model states one to three colours at random."""
    folder = tmp_path_factory.mktemp("writer")
    rows = [
        row(f"{split}{n}-{copy}", context=f"{split} {n}", question="Which colour?", split=split)
        for split, size in [("train", 8), ("test", 12)]
        for n in range(size)
        for copy in range(2)
    ]
    dialogues = []
    for n in range(200):
        answer = " ".join(derive_random(n).sample(FACTS, n % 3 + 1))
        texts = {"user": rows[n % len(rows)]["context"], "assistant": answer}
        dialogues.append({"messages": [{"role": role, "content": text} for role, text in texts.items()]})
    (folder / "prompt.txt").write_text(TEMPLATE.text)
    shared = """
        rollout = { group_size = 4, max_turn_tokens = 40, max_episode_tokens = 256 }
        learner = { zero_stage = 0, gradient_checkpointing = false }
    """
    (folder / "plain.toml").write_text(shared)
    settings = {
        "student.model": str(write_model(folder / "random", initializer_range=0.02)),
        "train.steps": 0,
    }
    settings |= {"sft.dialogues": str(save(folder / "dialogues.jsonl", dialogues)), "checkpoint.every": 1000}
    settings |= {"sft.steps": 150, "sft.batch_size": 8, "sft.learning_rate": 2e-2}
    model = train_task(
        SimpleNamespace(prompt=TEMPLATE.fill),
        [],
        folder / "sft",
        config=folder / "plain.toml",
        settings=settings,
    )
    (folder / "config.toml").write_text(f"""{shared}
        student = {{ model = "{model}" }}
        data = {{ source = "{save(folder / "data.jsonl", rows)}" }}
        factuality = {{ prompt = "{folder / "prompt.txt"}", base_prompts = 7, must_inform = false }}
        judge = {{ kind = "chat", model = "colours", retries = 0, patience = 0 }}
        train = {{ steps = 4, prompts_per_step = 4, learning_rate = 3e-3 }}
        sft = {{ steps = 2, batch_size = 4, learning_rate = 1e-3 }}
        dpo = {{ steps = 4, pairs_per_step = 4, learning_rate = 3e-3 }}
        lora = {{ rank = 4 }}
        eval = {{ temperature = 1 }}
    """)
    return folder / "config.toml"


@pytest.fixture
def generate(sopo, writer, endpoint, tmp_path):
    endpoint.answer = judge

    def run(families, out="out", **settings):
        settings |= {"factuality.families": families, "judge.base_url": endpoint.url, "out": tmp_path / out}
        return sopo("generator", writer, *flags(settings))

    return run


@pytest.mark.parametrize(
    ("name", "expected"), [("precision", 3 / 5), ("f1_at_k", 2 / 3), ("relevant_f1_at_k", 4 / 7)]
)
def test_the_rewards_of_five_claims_at_k_4(name, expected):
    kinds = [(True, True), (True, True), (True, False), (False, True), (False, False)]
    reward = Reward(name, 4, must_inform=False)
    assert reward(PROMPT, [Claim("x", *kind) for kind in kinds]) == pytest.approx(expected)
    assert reward(PROMPT, []) == 0


@pytest.mark.parametrize(
    ("claims", "credit"),
    [
        (["What does the mill grind?"], 0),
        (["The mill grinds rye."], 0.5),
        (["It grinds rye daily."], 1),
        (["It grinds rye daily.", "Daily, it grinds RYE."], 1),
        (["It grinds rye daily.", "Мельница старая.", "水车"], 3),
    ],
)
def test_a_claim_earns_by_the_new_words_that_it_takes_from_the_context(claims, credit):
    context = "The mill grinds rye daily. Мельница очень старая. 它有水车。"
    prompt = Example(id="", context=context, question="What does the mill grind?", response="")
    supported = [Claim(text, True, True) for text in claims]
    assert Reward("precision", 4, must_inform=True)(prompt, supported) == credit / len(claims)
    assert Reward("f1_at_k", 4, must_inform=True)(prompt, supported) == pytest.approx(
        2 * credit / (len(claims) + 4)
    )


@pytest.mark.parametrize("family", ["grpo-precision", "offline-precision"])
def test_claims_that_take_nothing_from_the_context_teach_nothing(generate, tmp_path, family):
    """The judge supports two of the colours, though no context names one."""
    settings = {"train.max_idle_steps": 2, "train.steps": 2, "dpo.steps": 1}
    assert generate(family, "lenient", **settings)[0] == 0
    code, _, error = generate(family, **settings, **{"factuality.must_inform": True})
    assert code != 0 and re.search(r"\b(tie|tied|same reward)\b", error), error


@pytest.mark.parametrize(
    ("context", "question", "echo", "answer"),
    [
        ("Das ist bekannt: sie mahlt {}.", "Was mahlt sie?", "Das ist, was sie mahlt.", "Roggen Hafer"),
        ("これは{}を挽くものです。", "何を挽く", "何を挽くのですか。", "小麦"),
        ("passage 1: {}\npassage 2: It is old.", "What is it?", "Passages 1 and 2 say.", "rye mill"),
        ("यह {} है।", "क्या?", "यह दिल है।", "दाल तेल"),
    ],
)
def test_words_that_many_contexts_have_inform_nobody(context, question, echo, answer):
    fillings = [answer, *(f"other{n}" for n in range(11))]
    prompts = [Example(id="", context=context.format(f), question=question, response="") for f in fillings]
    assert substance(prompts[0], [echo]) == [1]
    assert substance(prompts[0], [echo, answer], common_words(prompts)) == [0, 1]


@pytest.mark.parametrize("must_finish", [False, True])
def test_an_answer_that_is_cut_off_can_be_made_to_earn_nothing(generate, tmp_path, must_finish):
    settings = {"factuality.must_finish": must_finish, "rollout.max_turn_tokens": 11, "train.steps": 1}
    assert generate("grpo-f1_at_k", **settings)[0] == 0
    groups = load(next((tmp_path / "out/grpo-f1_at_k/rollouts").iterdir()))
    cut = [each["reward"] for group in groups for each in group["trajectories"] if each["turns"][0]["cut"]]
    assert cut and any(cut) != must_finish


@pytest.mark.parametrize("rule", ["must_finish", "must_inform"])
def test_a_rule_of_the_reward_holds_except_in_a_run_that_began_without_it(tmp_path, rule):
    (tmp_path / "config.toml").write_text("[factuality]\nk = 3\n")
    assert getattr(read_config(FactualityConfig, tmp_path / "config.toml").factuality, rule)
    (tmp_path / "run.json").write_text("{}")
    assert not getattr(read_config(FactualityConfig, tmp_path / "config.toml").factuality, rule)


def test_a_prompt_may_hide_the_context_only_if_there_are_questions(writer, tmp_path):
    config = read_config(FactualityConfig, writer, {"factuality.prompt": "from-memory"})
    renderer = load_renderer(config.student.model)
    prompts = read_prompts(config, renderer)
    assert prompts.template.fill(prompts.training[0]) == "Answer in three sentences: Which colour?"
    unasked = save(tmp_path / "unasked.jsonl", [row(str(n), context=str(n)) for n in range(20)])
    config = read_config(
        FactualityConfig, writer, {"factuality.prompt": "from-memory", "data.source": str(unasked)}
    )
    with pytest.raises(InputError, match="has no question"):
        read_prompts(config, renderer)


def test_copying_is_the_share_of_four_word_runs_that_the_context_has():
    answer = Example(id="", context="The mill grinds rye daily.", response="the mill grinds rye, and oats")
    assert measures(Judged(answer, False), 1, False)["copied"] == (1, 3)


def test_an_echo_of_the_question_is_an_empty_claim():
    answer = Example(
        id="", context="The mill grinds rye daily.", question="What does the mill grind?", response=""
    )
    claims = [("The mill grinds.", True), ("It grinds rye daily.", True), ("It is blue.", False)]
    judged = Judged(answer, False, [Claim(text, is_supported, True) for text, is_supported in claims])
    assert measures(judged, 1, False)["empty"] == (1, 2)


def scores(answer, settings, folder):
    grader = Grader(read_config(FactualityConfig, None, settings), folder)
    tasks = (AnswerTask(TEMPLATE, grader, Reward(name, 2, must_inform=False)) for name in REWARDS)
    return [asyncio.run(task.score(PROMPT, answer)).value for task in tasks]


def test_a_chat_judge_lists_claims_and_an_unreadable_verdict_is_no_reward(endpoint, tmp_path):
    endpoint.answer = lambda request: "Hm." if "Claim: odd" in str(request) else judge(request)
    settings = {"judge.kind": "chat", "judge.model": "m", "judge.base_url": endpoint.url}
    settings |= {"factuality.claims": "judge"}
    assert scores("<think>pink and</think>red and blue and green", settings, tmp_path) == pytest.approx(
        [2 / 3, 0.8, 0.5]
    )
    assert scores("red and odd", settings, tmp_path) == [None] * 3


def test_a_detector_judges_sentences_and_a_rule_their_relevance(tmp_path):
    settings = {"judge.model": "word-overlap", "second_judge.model": "other"}
    answer = "The door is red. It is blue. Seven ancient kings painted every door purple."
    assert scores(answer, settings, tmp_path) == pytest.approx([2 / 3, 0.8, 0.5])
    assert len(load(tmp_path / "judges/verdicts-0.jsonl")) == 1  # it reads the answer once


@pytest.mark.parametrize(
    ("method", "values", "advantages"),
    [
        ("grpo", [1.0, None, 0.5], [0.5**0.5, -(0.5**0.5)]),
        ("unscaled", [1.0, None, 0.5], [0.25, -0.25]),
        ("grpo", [0.5, None, 0.5], [0, 0]),
        ("unscaled", [None, None, 0.5], [0]),
        ("grpo", [None, None, None], [0, 0, 0]),
    ],
)
def test_nothing_is_ranked_against_an_answer_with_no_score(method, values, advantages):
    class Given:
        async def score(self, example, answer):
            return Score(values[int(answer)])

    stage = FactualityConfig().stage(Family(method, "precision"))
    episodes, played = ScoredEpisodes(Given(), stage.rollout.max_turns, stage.reward_rules), []
    for text in "012":
        outcome = asyncio.run(episodes.respond(PROMPT, [Turn([], [1], [0.0], text)], 0))
        turn = Turn([], [1], [0.0], text, score=outcome.score, error=outcome.error)
        played.append(Trajectory([turn], outcome.ending))
    group = episodes.grade(Group(PROMPT, [1], played), 0.5)
    assert [each.advantage for each in group.trajectories] == pytest.approx(advantages)
    assert group.trajectories[0].turns[0].details["unscored"] == pytest.approx(values.count(None) / 3)


def test_offline_rows_skip_ties_and_never_end_a_cut_answer(tiny):
    renderer = load_renderer(tiny())
    prompts = Prompts(TEMPLATE, [Example(id=name, context=name, response="") for name in "abcd"], [])
    texts = {"a": ["1", "3", "2"], "b": ["2", "2"], "c": ["0", "0"]}
    samples = {name: [Sample(text, text == "3", []) for text in each] for name, each in texts.items()}
    rows = choose_rows(prompts, samples, lambda _, sample: float(sample.text), renderer)
    imitated, pairs = ([[renderer.tokenizer.decode(r.labels) for r in g] for g in each] for each in rows)
    assert (imitated, pairs) == ([["3"], ["2<|im_end|>"]], [["3", "1<|im_end|>"]])


@pytest.mark.parametrize("budget", [1024, 1])
def test_the_dpo_update_has_the_gradient_of_stock_models_however_pairs_are_packed(tiny, budget):
    def answer(*ids):
        return TrainingRow([5, 6, *ids], list(range(2, 2 + len(ids))))

    pairs = [[answer(7, 8, 9, 10), answer(11, 12, 13, 14)], [answer(9), answer(14, 15, 16, 17, 18)]]
    pairs.append(pairs[0])
    model, frozen = stock_model(tiny()), stock_model(tiny(seed=1)).requires_grad_(False)

    def gain(row):
        return (
            stock_logprobs(model, row.ids, row.trained) - stock_logprobs(frozen, row.ids, row.trained)
        ).sum()

    loss = -sum(torch.sigmoid(0.1 * (gain(best) - gain(worst))).log() for best, worst in pairs) / 3
    loss.backward()
    settings = LearnerConfig(zero_stage=0, micro_batch_tokens=budget, weight_decay=0)
    with closing(load_learner(tiny(), "fp32", settings, join_ranks())) as learner:
        assert len(learner.plan(pairs)) == (1 if budget > 1 else 5)
        update = PreferenceUpdate(Policy(load_model(tiny(seed=1), "fp32")), 0.1)
        first, second = (update(learner, pairs, 1e-3) for _ in range(2))
    norm = math.hypot(*(weight.grad.norm() for weight in model.parameters()))
    assert (first["loss"], first["grad_norm"]) == pytest.approx((loss.item(), norm), rel=1e-4)
    assert second["loss"] < first["loss"]


@pytest.mark.slow
def test_families_learn_share_the_base_and_end_in_the_audit(generate, sopo, endpoint, tmp_path):
    out, longer = tmp_path / "out", {"train.steps": 16, "dpo.steps": 8}
    code, output, errors = generate("grpo-precision", **longer)
    assert code == 0, errors
    shared = [
        path.stat().st_mtime_ns for path in (out / "base/samples.jsonl", out / "answers/calls/base.jsonl")
    ]
    code, output, errors = generate("grpo-precision,unscaled-f1_at_k,offline-relevant_f1_at_k", **longer)
    assert (code, errors.count("Training /")) == (0, 2), errors
    assert shared == [
        p.stat().st_mtime_ns for p in (out / "base/samples.jsonl", out / "answers/calls/base.jsonl")
    ]
    assert "As judged by colours" in output and "As judged by word-overlap" in output
    for family in ("grpo-precision", "unscaled-f1_at_k"):
        rewards = [line["reward"] for line in load(out / family / "metrics.jsonl")]
        assert sum(rewards[-4:]) / 4 > sum(rewards[:4]) / 4 + 0.1
    losses = [line["loss"] for line in load(out / "offline-relevant_f1_at_k/metrics.jsonl")]
    assert losses[0] == pytest.approx(math.log(2), abs=1e-4) and losses[-1] < 0.65
    summary = json.loads((out / "audit/factuality.json").read_text())
    systems = summary["judges"]["colours"]["systems"]
    assert (summary["base"], summary["prompts"], len(systems)) == ("base", 12, 4)
    assert systems["grpo-precision"]["precision"]["difference"]["value"] > 0.1
    assert all(each["id"].startswith("train") for each in load(out / "base/samples.jsonl"))
    files = [f"{name}={out / 'answers' / name}.jsonl" for name in systems]
    options = ["--claims", "sentences", "--k", summary["k"], "--judge", "colours", endpoint.url]
    again = json.loads(sopo("factuality", *files, "--out", tmp_path / "again", "--json", *options)[1])
    for name, system in again["judges"]["colours"]["systems"].items():
        assert system["relevant_f1_at_k"]["value"] == pytest.approx(
            systems[name]["relevant_f1_at_k"]["value"]
        )
    assert "dpo.beta was 0.1" in generate("grpo-precision", **longer, dpo__beta=0.5)[2]


@pytest.mark.slow
def test_an_outage_stops_with_a_checkpoint_and_costs_no_step(generate, endpoint, tmp_path):
    run, whole = (tmp_path / name / "grpo-f1_at_k" for name in ("out", "whole"))
    assert generate("grpo-f1_at_k", "whole", factuality__k=2)[0] == 0
    endpoint.answer = lambda request: 503 if (run / "rollouts/step-000001.jsonl").exists() else judge(request)
    code, _, errors = generate("grpo-f1_at_k", factuality__k=2)
    assert (code, "it is down" in errors, len(load(run / "metrics.jsonl"))) == (1, True, 1)
    assert [path.name for path in run.glob("checkpoints/*")] == ["step-000001"]
    endpoint.answer = judge
    assert "Resuming from" in generate("grpo-f1_at_k", factuality__k=2)[2]
    assert same_weights(run / "model", whole / "model")


@pytest.mark.slow
def test_unreadable_verdicts_are_left_out_and_nothing_but_them_stops_the_run(generate, endpoint, tmp_path):
    endpoint.answer = lambda request: "Hm." if "Claim: It is pink" in str(request) else judge(request)
    code, _, errors = generate("grpo-precision")
    assert (code, "their prompts are not scored" in errors) == (1, True)
    run = tmp_path / "out/grpo-precision"
    groups = [group for path in run.glob("rollouts/*") for group in load(path) if group["kept"]]
    assert groups and not any("It is pink" in json.dumps(group["trajectories"]) for group in groups)
    assert max(line["task_unscored"] for line in load(run / "metrics.jsonl")) > 0
    endpoint.answer = lambda request: "Yes" if "door" in str(request) else "Hm."
    assert "8 calls in a row" in generate("grpo-precision", "mute", judge__max_failures=8)[2]
    assert not (tmp_path / "mute/base/samples.jsonl").exists()
    endpoint.answer = lambda request: "Hm."
    assert "colours gives no verdict: expected Yes or No" in generate("grpo-precision", "dumb")[2]


@pytest.mark.slow
def test_dpo_resumes_exactly(generate, tmp_path, monkeypatch):
    assert generate("offline-f1_at_k", "whole")[0] == 0
    update, steps = PreferenceUpdate.__call__, count(1)

    def interrupted(*arguments):
        if next(steps) == 2:
            signal.raise_signal(signal.SIGTERM)
        return update(*arguments)

    monkeypatch.setattr(PreferenceUpdate, "__call__", interrupted)
    assert generate("offline-f1_at_k")[0] == 130
    code, _, errors = generate("offline-f1_at_k")
    assert (code, "sft-000002" in errors, "Cold start" in errors, next(steps)) == (0, True, False, 5)
    assert same_weights(*(tmp_path / name / "offline-f1_at_k/model" for name in ("out", "whole")))


@pytest.mark.slow
def test_two_ranks_at_zero_3_take_the_dpo_steps_of_one(generate, writer, endpoint, tmp_path):
    settings = {"factuality.families": "offline-f1_at_k,grpo-precision", "judge.base_url": endpoint.url}
    settings |= {"train.steps": 1, "learner.zero_stage": 3, "learner.micro_batch_tokens": 1}
    result = launch("-m", "sopo", "generator", writer, *flags(settings | {"out": tmp_path / "two"}), ranks=2)
    assert (result.returncode, result.stdout.count("As judged by colours")) == (0, 1), result.stderr
    assert generate("offline-f1_at_k")[0] == 0
    one, two = (load(tmp_path / name / "offline-f1_at_k/metrics.jsonl") for name in ("out", "two"))
    assert [line["loss"] for line in two] == pytest.approx([line["loss"] for line in one], abs=1e-3)


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        ({"factuality.families": "grpo-recall"}, "METHOD-REWARD"),
        ({"judge.model": "word-overlap"}, "another model than judge"),
        ({"factuality.claims": "judge"}, "only if judge.kind is chat"),
        ({"judge.kind": "chat"}, "needs a chat model"),
        ({"reward.advantage": "turn"}, "does not apply"),
    ],
)
def test_impossible_settings_are_refused(settings, fault):
    with pytest.raises(InputError, match=fault):
        read_config(FactualityConfig, None, settings)


def test_the_laptops_sweep_can_take_any_method_and_hides_the_context():
    families = {"factuality.families": "unscaled-precision,offline-f1_at_k"}
    config = read_config(FactualityConfig, ROOT / "configs/recipes/factuality-laptop.toml", families)
    assert [bool(config.stage(family).sft) for family in config.families] == [False, True]
    template = Prompt.find(config.factuality.prompt, "configs/recipes/factuality", shows="question")
    assert "red blue" not in template.fill(PROMPT)


def test_the_sweep_for_a_gpu_has_every_method_and_reward():
    config = read_config(FactualityConfig, ROOT / "configs/recipes/factuality-gpu.toml")
    assert [len(set(each)) for each in zip(*config.families, strict=True)] == [3, 3]
    assert all(config.stage(family).lora.rank == 32 for family in config.families)


def test_the_default_prompt_shows_the_context_and_the_question():
    template = Prompt.find(FactualitySection().prompt, "configs/recipes/factuality", shows="context")
    assert template.fill(PROMPT).startswith("red blue") and template.fill(PROMPT).count("door red?") == 1
