import pytest

from sopo import InputError, parse_answer
from sopo.core.prompts import student_prompt
from sopo.rl.render import Renderer
from sopo.rl.reward import turn_score
from sopo.training.schedule import learning_rate
from sopo.training.supervised.dialogue_files import read_dialogues
from sopo.training.supervised.dialogues import gold_dialogue, training_row
from tests.support.examples import BRIDGE, save
from tests.support.models import QWEN3_TEMPLATES, make_tokenizer


@pytest.mark.parametrize("template", QWEN3_TEMPLATES)
def test_a_revise_dialogue_trains_only_the_gold_answer(template):
    renderer = Renderer(make_tokenizer(template), 2048)
    dialogue = gold_dialogue(BRIDGE, student_prompt("brief"), 1.0, 0.6, 1)
    assert turn_score(BRIDGE, parse_answer(dialogue.answers[0][0]).quotes) < 0.6
    row = training_row(dialogue, renderer)
    target = [row.ids[place] for place in row.trained]
    assert row.ids[-len(target) :] == target
    assert not renderer.is_cut(target)
    assert parse_answer(renderer.text(target)).quotes == ("1987",)
    assert dialogue.feedback[0] in renderer.tokenizer.decode(row.ids[: -len(target)])


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        ("hello", "must be a list"),
        ([{"role": "user", "content": "a"}], "must alternate"),
        ([{"role": "user", "content": "a"}, {"role": "assistant"}], "must be a string"),
        ([{"role": "user", "content": "a"}, {"role": "assistant", "content": "b", "weight": 0}], "weight 0"),
        ([{"role": "user", "content": [{"type": "image_url"}]}], "the type `text`"),
        ([{"role": "assistant", "content": "b", "tool_calls": [{"id": 1}]}], "has `tool_calls`"),
        ([{"role": "assistant", "content": "<think>a</think>b", "thinking": "c"}], "in one place only"),
        (None, "exactly one of"),
    ],
)
def test_a_bad_dialogue_is_named_with_its_cause(tmp_path, messages, cause):
    with pytest.raises(InputError, match=f"d.jsonl, line 1: .*{cause}"):
        read_dialogues(save(tmp_path / "d.jsonl", [{"messages": messages}]))


ASKED, ANSWERED = {"role": "user", "content": "Why?"}, {"role": "assistant", "content": "Because."}


@pytest.mark.parametrize(
    "row",
    [
        {"conversations": [{"from": "human", "value": "Why?"}, {"from": "gpt", "value": "Because."}]},
        {"prompt": "Why?", "completion": "Because."},
        {"prompt": [ASKED], "completion": [ANSWERED]},
        {
            "messages": [
                ASKED,
                ANSWERED | {"content": [{"type": "text", "text": t} for t in ("Be", "cause.")]},
            ]
        },
        {"messages": [ASKED, ANSWERED | {"tool_calls": None, "reasoning_content": None}]},
    ],
)
def test_other_trainers_layouts_give_the_same_dialogue(tmp_path, row):
    (dialogue,) = read_dialogues(save(tmp_path / "d.jsonl", [row]))
    assert (dialogue.opening, dialogue.answers, dialogue.feedback) == ([ASKED], [("Because.", True)], [])


def test_an_answer_within_the_prompt_is_not_trained_and_a_system_field_is_kept(tmp_path):
    row = {"system": "Be brief.", "prompt": [ASKED, ANSWERED, ASKED], "completion": "So."}
    (dialogue,) = read_dialogues(save(tmp_path / "d.jsonl", [row]))
    assert dialogue.answers == [("Because.", False), ("So.", True)]
    assert dialogue.opening == [{"role": "system", "content": "Be brief."}, ASKED]


@pytest.mark.parametrize("template", QWEN3_TEMPLATES)
@pytest.mark.parametrize("key", ["reasoning_content", "reasoning", "thinking"])
def test_reasoning_beside_the_content_is_trained_on(tmp_path, template, key):
    renderer = Renderer(make_tokenizer(template), 2048)
    row = {"messages": [ASKED, ANSWERED | {key: "The bridge is red."}]}
    laid_out = training_row(read_dialogues(save(tmp_path / "d.jsonl", [row]))[0], renderer)
    target = renderer.text([laid_out.ids[place] for place in laid_out.trained])
    assert target.endswith("The bridge is red.\n</think>\n\nBecause.")


def test_the_rate_warms_up_and_then_holds_or_falls():
    assert [learning_rate(6, step, 4, 0.5) for step in (1, 2, 3, 4)] == [3, 6, 6, 6]
    assert [learning_rate(6, step, 4, 0.5, decay=True) for step in (1, 2, 3, 4)] == [3, 6, 4, 2]
