"""Records as format version 1 stores them. Later releases must still open these, so never edit them."""

import json

from sopo.eval.rows import score_rows
from sopo.models.card import read_card
from sopo.rl.trajectory import Ending, Group
from sopo.training.run.checkpoints import Progress

GROUP = """{"format_version": 1, "step": 1, "kept": true, "prompt_ids": [1, 2],
"example": {"id": "a", "context": "In 1978.", "response": "In 1987.", "question": null, "task": "",
  "source_id": "s", "spans": [{"start": 3, "end": 7, "text": "1987"}]},
"trajectories": [{"ending": "hint_withheld", "reward": 0.0, "shaped_reward": -0.5, "advantage": -0.7,
  "turns": [{"lead_ids": [], "ids": [3], "logprobs": [-0.1], "text": "x", "policy_version": 0, "cut": false,
    "score": 0.0, "error": null,
    "feedback": {"text": null, "calls": 2, "leaks": 2, "error": null, "prompt_tokens": 9, "tokens": 4}}]}]}"""
PREDICTION = """{"format_version": 1, "id": "a", "status": "hallucinated", "unlocated": [], "ambiguous": [],
"spans": [{"start": 3, "end": 7, "text": "1987"}], "output": "x", "prompt_tokens": 9, "tokens": 4}"""
CARD = '{"format_version": 1, "prompt": "{{ response }}", "thinking": false, "max_tokens": 24}'
PROGRESS = """{"step": 4, "position": 32, "planned_steps": 40, "updates": 4, "idle_steps": 0,
"validated_step": 0, "best_step": 0, "best_f1": 0.5}"""


def test_version_1_opens(tmp_path):
    group = Group.from_row(json.loads(GROUP), "here")
    (trajectory,) = group.trajectories
    assert (group.example.quotes, trajectory.ending) == (["1987"], Ending.HINT_WITHHELD)
    assert trajectory.turns[0].feedback.leaks == 2
    assert score_rows([group.example], [json.loads(PREDICTION)])["span"]["f1"] == 1
    (tmp_path / "sopo.json").write_text(CARD)
    assert read_card(str(tmp_path), from_hub=False).max_tokens == 24
    assert Progress(**json.loads(PROGRESS)).position == 32
