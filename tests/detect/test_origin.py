"""What made a result, and whether it is whole, decides every resume and every gate."""

import json
import os
import shutil
from contextlib import suppress
from dataclasses import fields, replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sopo import InputError
from sopo.core.example import Example, Passages
from sopo.detect.rates.verdicts import read_result
from sopo.detect.results.seal import seal_path
from sopo.detect.results.sheet import lines_file
from sopo.models.origin import Origin, input_hash
from sopo.models.spec import ModelSpec
from tests.detect.conftest import TEMPLATE, judge
from tests.detect.test_command import logs
from tests.support.endpoint import completion
from tests.support.examples import load, save


def rows(count):
    return [
        {"id": str(n), "context": [f"It is {n}.", "So."], "response": f"It is {n}.", "spans": []}
        for n in range(count)
    ]


@pytest.fixture(params=["detect", "eval"])
def job(request, sopo, detect, tmp_path):
    """Runs either command on these rows, always into the same place."""

    def run(data, *flags):
        source = save(tmp_path / "rows.jsonl", data)
        words = ["detect", source] if request.param == "detect" else ["eval", "--data", source]
        return sopo(*words, *detect.flags, "--out", tmp_path / "out", *flags)

    return run


def answer_as(name):
    return lambda request: completion(judge(request)) | {"model": name}


def test_any_other_setting_refuses_a_resume_and_is_named(job, endpoint, tmp_path):
    (tmp_path / "other.txt").write_text(TEMPLATE + " ")
    assert job(rows(2))[0] == 0
    for flag, value, cause in [
        ("--model", "other", "the model changed"),
        ("--prompt", tmp_path / "other.txt", "prompt was"),
        ("--temperature", 0.5, "temperature was 0.0 and is now 0.5"),
        ("--seed", 2, "seed was 1 and is now 2"),
        ("--precision", "bf16", "precision was auto and is now bf16"),
        ("--extra-body", '{"key": "secret"}', "extra_body was not set"),
    ]:
        code, _, errors = job(rows(2), flag, value)
        assert (code, cause in errors, "secret" in errors) == (2, True, False)
    assert (job(rows(2), "--concurrency", 1, "--timeout", 5)[0], len(endpoint.requests)) == (0, 2)


@pytest.mark.parametrize(
    "change",
    [
        {"response": "It is 7."},
        {"context": ["It is 7."]},
        {"question": "Is it?"},
        {"context": "It is 0.\n\nSo."},
    ],
)
def test_any_other_input_refuses_a_resume(job, change):
    first, second = rows(2)
    assert job([first, second])[0] == 0
    code, _, errors = job([first | change, second])
    assert (code, "choose a new --out" in errors) == (2, True)


def test_every_field_of_a_spec_is_recorded_unless_it_cannot_change_a_verdict():
    spec = ModelSpec(model="word-overlap", sampler="vllm")
    others = {"model": "blindspot-blank", "temperature": 0.5, "seed": 2, "precision": "bf16", "top_k": 5}
    others |= {"thinking": False, "answer_share": 0.5, "vllm_args": {"quantization": "fp8"}}
    for name, value in others.items():
        assert Origin.of(spec, {}).changes(Origin.of(replace(spec, **{name: value}), {})), name
    roomier = replace(spec, concurrency=1, cache_gb=1, vllm_args={"gpu_memory_utilization": 0.5})
    assert Origin.of(spec, {}).changes(Origin.of(roomier, {})) == []
    assert others.keys() < {each.name for each in fields(spec)}


TEXTS = st.text("a \n", max_size=3)
INPUTS = st.tuples(st.lists(TEXTS, min_size=1, max_size=3), st.none() | TEXTS, TEXTS)
SETTINGS = st.dictionaries(st.sampled_from("abc"), st.integers(2, 4) | TEXTS.map(lambda text: text * 20))


@given(INPUTS, INPUTS)
def test_only_the_same_input_has_the_same_hash(first, second):
    def hash_of(passages, question, response):
        return input_hash(Example(id="", context=Passages.of(passages), question=question, response=response))

    assert (hash_of(*first) == hash_of(*second)) == (first == second)


@given(SETTINGS, SETTINGS)
def test_only_the_same_settings_match_a_stored_record(first, second):
    spec = ModelSpec(model="word-overlap")
    stored = Origin.from_row(json.loads(json.dumps(Origin.of(spec, first).to_row())))
    assert (stored.changes(Origin.of(spec, second)) == []) == (first == second)


@pytest.mark.parametrize("is_finished", [False, True])
def test_a_name_that_now_points_to_another_model_refuses_a_resume(job, endpoint, is_finished):
    endpoint.answer = answer_as("judge-1")
    endpoint.script = (
        [] if is_finished else [completion('{"hallucination list": []}') | {"model": "judge-1"}, 401]
    )
    assert job(rows(3), "--concurrency", 1)[0] == (not is_finished)
    endpoint.answer = answer_as("judge-2")
    code, _, errors = job(rows(3))
    assert (code, "now as judge-2" in errors) == (1, True)
    endpoint.answer = answer_as("judge-1")
    assert job(rows(3))[0] == 0


def test_an_endpoint_that_now_takes_other_options_refuses_a_resume(job, endpoint):
    endpoint.script = ['{"hallucination list": []}', 401]
    assert job(rows(3), "--concurrency", 1)[0] == 1
    refusal = 400, {"error": {"message": "Unsupported parameter: temperature"}}
    endpoint.answer = lambda request: refusal if "temperature" in request else judge(request)
    code, _, errors = job(rows(3))
    assert (code, "the endpoint was sent" in errors) == (1, True)


def test_the_gate_refuses_results_of_two_models_behind_one_name(sopo, detect, endpoint, tmp_path):
    source = save(tmp_path / "logs.jsonl", logs(8))
    for name in ("judge-1", "judge-2"):
        endpoint.answer = answer_as(name)
        detect(source, "--out", tmp_path / name)
    served = load(tmp_path / "judge-1")[0]["made_by"]["served"]
    assert (served["model"], served["sent"]["temperature"]) == ("judge-1", 0)
    code, _, errors = sopo("compare", tmp_path / "judge-1", tmp_path / "judge-2", "--fail-on-rise")
    assert (code, "now as judge-2" in errors) == (1, True)


@pytest.mark.parametrize("name", ["out.jsonl", "out.json", "out.csv", "out.parquet"])
def test_no_truncation_that_loses_part_of_a_row_passes_the_gate(sopo, detect, tmp_path, name):
    old, new = tmp_path / "old.jsonl", tmp_path / name
    for out in (old, new):
        detect(save(tmp_path / "logs.jsonl", logs(3)), "--out", out)  # a first, a middle and a last row
    assert sopo("compare", old, new)[0] == 0
    for path in {new, lines_file(new)}:
        whole, passed = path.read_bytes(), []
        for end in reversed(range(len(whole))):
            os.truncate(path, end)
            with suppress(InputError):
                read_result(new)
                passed.insert(0, end)
        rows_end = len(whole.rstrip(b"]\n"))  # what follows the last row holds nothing
        assert passed == (list(range(rows_end, len(whole))) if path == lines_file(new) else [])
        path.write_bytes(whole[: rows_end - 1])
        assert sopo("compare", old, new, "--fail-on-rise")[0] == sopo("compare", new, old)[0] == 2
        path.write_bytes(whole)


@pytest.mark.parametrize("name", ["out.jsonl", "out.json"])
def test_a_result_without_its_last_newline_is_compared_and_resumed(sopo, detect, endpoint, tmp_path, name):
    source, out = save(tmp_path / "logs.jsonl", logs(6)), tmp_path / name
    detect(source, "--out", out)
    whole, asked = out.read_bytes(), len(endpoint.requests)
    out.write_bytes(whole.rstrip())
    assert sopo("compare", out, f"same={out}", "--fail-on-rise")[0] == detect(source, "--out", out)[0] == 0
    assert (out.read_bytes(), len(endpoint.requests)) == (whole, asked)


def test_parts_that_add_up_to_the_length_are_not_whole_but_joined_results_are(sopo, detect, tmp_path):
    old = tmp_path / "old.jsonl"
    detect(save(tmp_path / "logs.jsonl", logs(12)), "--out", old)
    for lines, code in [(load(old)[:6] * 2, 2), (load(old) + load(old)[:6], 2), (load(old) * 2, 0)]:
        assert sopo("compare", old, save(tmp_path / "new.jsonl", lines), "--fail-on-rise")[0] == code


def test_a_stopped_run_does_not_pass_from_standard_output_or_without_its_journal(
    sopo, detect, endpoint, tmp_path
):
    source, old, out = save(tmp_path / "logs.jsonl", logs(12)), tmp_path / "old.jsonl", tmp_path / "out.jsonl"
    detect(source, "--out", old)
    endpoint.answer = lambda request: 401 if "It is 11." in str(request) else judge(request)
    (tmp_path / "piped.jsonl").write_text(detect(source, "--concurrency", 1)[1])
    detect(source, "--concurrency", 1, "--out", out)
    for cut in (tmp_path / "piped.jsonl", shutil.copy(out, tmp_path / "copy.jsonl")):
        code, _, errors = sopo("compare", old, cut, "--fail-on-rise")
        assert (code, "11 of its 12" in errors) == (2, True)


def test_a_sheet_without_its_hash_points_to_its_lines(sopo, detect, tmp_path):
    sheet = tmp_path / "out.csv"
    detect(save(tmp_path / "logs.jsonl", logs(6)), "--out", sheet)
    seal_path(sheet).unlink()
    code, _, errors = sopo("compare", sheet, lines_file(sheet))
    assert (code, f"its verdicts are in {lines_file(sheet)}" in errors) == (2, True)
