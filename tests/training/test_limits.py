from tests.support.examples import load
from tests.support.runs import same_weights


def test_a_flop_limit_ends_rl_and_raising_it_goes_on(train):
    whole = train("whole", train__steps=4, eval__every=4)[2]
    costs = [line["flops"] for line in load(whole / "metrics.jsonl")]
    limited = {"train.steps": 4, "eval.every": 4, "train.max_flops": costs[0] + 1}
    code, _, run = train(**limited)
    assert (code, len(load(run / "metrics.jsonl"))) == (0, 2)
    assert [line["step"] for line in load(run / "validation.jsonl")] == [0, 2]
    assert "is finished" in train(**limited)[1]
    assert train(**limited | {"train.max_flops": sum(costs[:3])})[0] == 0
    assert [line["flops"] for line in load(run / "metrics.jsonl")] == costs[:3]
    for lowered in (limited, limited | {"train.max_flops": 0, "train.stop_at_f1": 0.01}):
        code, errors, _ = train(**lowered)
        assert (code, "has already gone past" in errors) == (2, True)


def test_a_level_that_the_start_has_reached_takes_no_step(train, guesser):
    code, _, run = train(train__stop_at_f1=0.01)
    assert (code, load(run / "metrics.jsonl")) == (0, [])
    assert same_weights(run / "model", guesser.parent / "sft" / "model")


def test_a_level_needs_validation(train):
    code, errors, _ = train(train__stop_at_f1=0.9, eval__every=0)
    assert (code, "eval.every" in errors) == (2, True)
