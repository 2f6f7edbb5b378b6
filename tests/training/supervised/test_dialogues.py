import pytest

from sopo import InputError, parse_answer
from sopo.core.prompts import student_prompt
from sopo.rl.render import Renderer
from sopo.rl.reward import turn_score
from sopo.training.schedule import learning_rate
from sopo.training.supervised.dialogues import gold_dialogue, read_dialogues, training_row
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
    ],
)
def test_a_bad_dialogue_is_named_with_its_cause(tmp_path, messages, cause):
    with pytest.raises(InputError, match=f"d.jsonl, line 1: .*{cause}"):
        read_dialogues(save(tmp_path / "d.jsonl", [{"messages": messages}]))


def test_the_rate_warms_up_and_then_holds_or_falls():
    assert [learning_rate(6, step, 4, 0.5) for step in (1, 2, 3, 4)] == [3, 6, 6, 6]
    assert [learning_rate(6, step, 4, 0.5, decay=True) for step in (1, 2, 3, 4)] == [3, 6, 4, 2]
