"""A run resumes only if all that shapes its training is as it was."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sopo import InputError
from sopo.config import Config, flatten
from sopo.config_files import read_config
from sopo.data.sources import load_dataset
from sopo.training.run.folder import RunFolder
from sopo.training.run.identity import identity_of, models_of
from tests.support.examples import row, save

# As docs/reference.md lists them. Files are judged by their content, which the later tests change.
MAY_CHANGE = re.compile(
    r"train\.(steps|max_idle_steps|max_flops|stop_at_f1)|data\.source|student\.prompt|sft\.(dialogues|reuse)"
    r"|teacher\.(style|base_url|api_key_env|headers|concurrency|timeout|retries|patience|devices)"
    r"|teacher\.max_(failures|tokens)|learner\.(micro_batch_tokens|gradient_checkpointing|checkpointed_share)"
    r"|eval\.(temperature|base)|(sampler|openrlhf|checkpoint|log)\..*"
)
FIXED = [key for key in flatten(Config(sft={})) if not MAY_CHANGE.fullmatch(key)]
MODEL_FILES = ["model.safetensors", "config.json", "tokenizer.json", "chat_template.jinja"]
ROWS = [row(n, context=f"context {n}", question="When?", split="train", task="QA") for n in range(3)]


def identity(config):
    return identity_of(config, load_dataset(config.data.source).identity) | models_of(config)


def begin(folder):
    """A run that has a checkpoint, and its config."""
    for model in ("student", "teacher"):
        (folder / model).mkdir()
        for name in MODEL_FILES:
            (folder / model / name).write_text(json.dumps({"of": model}))
    given = {"student.model": str(folder / "student"), "data.source": str(save(folder / "rows.jsonl", ROWS))}
    given |= {"teacher.backend": "local", "teacher.model": str(folder / "teacher"), "sft.steps": 2}
    config, run = read_config(Config, None, given), RunFolder(folder / "run")
    run.path.mkdir()
    run.open(config, identity(config), {})
    run.checkpoints.mkdir()
    run.check_resumable(config, identity(config))
    return run, config


def other_values(value):
    if isinstance(value, bool):
        return st.just(not value)
    if isinstance(value, int | float):
        return st.integers(1, 9).map(lambda step: value + step)
    texts = st.text("abc", min_size=1)
    if isinstance(value, dict):
        return texts.map(lambda text: {text: 1})
    return texts.map(lambda text: (*value, text) if isinstance(value, tuple) else value + text)


@pytest.fixture(scope="module")
def begun(tmp_path_factory):
    run, config = begin(tmp_path_factory.mktemp("begun"))
    return run, config, identity(config)


@pytest.mark.filterwarnings("ignore:Pydantic serializer")  # a drawn value need not be a possible one
@settings(max_examples=3)
@given(st.data())
def test_any_other_setting_refuses_a_resume(begun, data):
    run, config, unchanged = begun
    for key in FIXED:
        section, _, name = key.rpartition(".")
        update = {name: data.draw(other_values(flatten(config)[key]))}
        if section:
            update = {section: getattr(config, section).model_copy(update=update)}
        with pytest.raises(InputError, match=f"{key} was"):
            run.check_resumable(config.model_copy(update=update), unchanged)


def test_what_an_earlier_release_stored_of_the_same_model_is_accepted(tmp_path):
    run, config = begin(tmp_path)
    (tmp_path / "student/spiece.model").write_text("a file that was not looked at then")
    run.check_resumable(config, identity(config))


@settings(max_examples=25)
@given(st.sampled_from(["student", "teacher"]), st.sampled_from(MODEL_FILES), st.binary(min_size=1))
def test_any_change_to_a_models_files_refuses_a_resume(tmp_path_factory, model, name, added):
    run, config = begin(folder := tmp_path_factory.mktemp("model"))
    path = folder / model / name
    path.write_bytes(path.read_bytes() + added)
    with pytest.raises(InputError, match="model changed"):
        run.check_resumable(config, identity(config))


@settings(max_examples=25)
@given(
    st.integers(0, len(ROWS) - 1),
    st.dictionaries(
        st.sampled_from(["id", "context", "question", "task", "hint"]), st.text("abc", min_size=1), min_size=1
    )
    | st.sampled_from([{"spans": []}, {"split": "test"}, {"response": "x" * 30}]),
)
def test_any_change_to_a_row_refuses_a_resume(tmp_path_factory, number, change):
    run, config = begin(folder := tmp_path_factory.mktemp("data"))
    save(folder / "rows.jsonl", [each | change if each["id"] == number else each for each in ROWS])
    with pytest.raises(InputError, match="the data changed"):
        run.check_resumable(config, identity(config))
