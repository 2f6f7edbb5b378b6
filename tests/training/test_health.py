import pytest

from sopo.training.health import Health

WELL = {
    "groups": 8,
    "kept_groups": 5,
    "faithful_groups": 4,
    "turns": 1.2,
    "hints": 12,
    "empty_on_faithful": 0.7,
    "empty_on_hallucinated": 0.2,
    "endings": {"solved": 40, "turn_limit": 24},
}


@pytest.mark.parametrize(
    ("change", "symptom", "setting"),
    [
        ({"empty_on_faithful": 0.0}, "flags everything", "sft.steps"),
        ({"empty_on_hallucinated": 1.0}, "flags nothing", "sft.clean_share"),
        ({"endings": {"unparsable": 60, "solved": 4}}, "cannot be parsed", "rollout.max_turn_tokens"),
        ({"kept_groups": 0, "hints": 0, "endings": {"hint_withheld": 64}}, "withheld", "teacher.leak_guard"),
        ({"kept_groups": 0, "hints": 0, "endings": {"teacher_failed": 64}}, "failed", "teacher.max_tokens"),
        ({"kept_groups": 0}, "rewards tie", "rollout.temperature"),
        ({"kept_groups": 0, "turns": 1.01, "endings": {"solved": 64}}, "already right", "data.source"),
    ],
)
def test_a_fault_is_told_once_with_a_setting_and_again_if_it_returns(change, symptom, setting):
    health = Health()
    steps = [WELL] * 5 + [WELL | change] * 7 + [WELL] * 5 + [WELL | change] * 5
    warnings = [warning for step in steps for warning in health.new_warnings(step)]
    assert len(warnings) == 2
    assert all(symptom in text and setting in text for text in [*warnings, health.cause()])


def test_a_few_rows_raise_no_warning():
    assert Health().new_warnings(WELL | {"faithful_groups": 2, "empty_on_faithful": 0.0}) == []
