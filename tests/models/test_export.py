"""`sopo export`, and taggers in ONNX Runtime."""

import asyncio
import json
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest

from sopo import Detector
from sopo.core.errors import InputError
from sopo.engines.encoder import Encoder
from sopo.engines.exported import GRAPH
from sopo.engines.exported.eight_bits import use_eight_bits
from sopo.engines.exported.running import ExportedEncoder, is_int8, onnxruntime
from sopo.models.batcher import CLIENT
from sopo.models.export import export_tagger
from sopo.models.identity import identities
from sopo.models.lanes import Lanes
from sopo.models.weights import find_weights
from sopo.rl.packing import tagged_row
from tests.support.models import write_entailment_deberta, write_model, write_reader, write_tagger

ROWS = [
    {"context": "The café is red. " * repeats, "response": response, "question": "Which [SEP] colour?"}
    for repeats, response in [(1, "A"), (1, "It is blue, not red."), (40, "Its door is 3 m high. " * 9)]
]


def scores(model):
    return [found.score for found in Detector(model).detect_batch(ROWS)]


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reader")
    source = write_reader(folder / "source", initializer_range=0.3)
    Path(source, "README.md").write_text("---\nlanguage: en\n---\n")
    export_tagger(source, folder / "exported", is_exact=True)
    return source, folder / "exported"


@pytest.mark.slow
def test_an_exported_reader_gives_the_probabilities_of_torch(reader):
    source, exported = reader
    rows = []
    for context, response in [(1, 1), (1, 9), (30, 2), (30, 40), (600, 5), (1, 3)]:  # 600 passes all buckets
        ids = [3 + number * 7 % 250 for number in range(context + response)]
        rows.append(tagged_row(ids, dict.fromkeys(range(context, len(ids)), 0), shares_opening=True))
    expected = Encoder(find_weights(source).load("fp32")).distributions(rows)
    found = ExportedEncoder(exported, on_gpu=False).distributions(rows)
    for ours, theirs in zip(found, expected, strict=True):
        assert ours == [pytest.approx(labels, abs=1e-4) for labels in theirs]
    assert scores(exported) == pytest.approx(scores(source), abs=1e-4)


@pytest.mark.slow
def test_a_reader_is_exported_in_eight_bits_which_stay_on_the_cpu(sopo, reader, tmp_path, monkeypatch, capfd):
    source, exact = reader
    assert sopo("export", source, "--out", tmp_path / "out")[0] == 0
    assert {path.name for path in (tmp_path / "out").iterdir()} == {path.name for path in exact.iterdir()}
    assert scores(tmp_path / "out") == pytest.approx(scores(source), abs=0.03)
    with pytest.raises(InputError, match="only in int8"):
        Detector(tmp_path / "out", precision="fp32")
    monkeypatch.setattr("sopo.models.predictors.encoders.has_gpu_files", lambda: True)
    monkeypatch.setattr("sopo.engines.exported.running.can_use_gpu", lambda: True)
    Detector(tmp_path / "out")
    assert "--precision fp32" in capfd.readouterr().err


@pytest.mark.parametrize("transposes", [0, 1])
def test_eight_bits_keep_the_small_values_beside_a_large_one(tmp_path, transposes):
    draw = np.random.default_rng(0)
    tokens, weight = (draw.normal(size=(rows, 128)).astype(np.float32) for rows in (20, 32))
    tokens[:, 5], weight[:, 5] = 60, 0  # Rounded plainly, the other values would have steps of about 1.
    tokens[0] = 0
    graph = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 20, "com.microsoft" : 1]>'
        "layer (float[N, 128] tokens) => (float[N, 32] y)"
        f"{{ y = Gemm <transB = {transposes}> (tokens, weight, bias) }}"
    )
    for name, value in (("weight", weight if transposes else weight.T), ("bias", np.ones(32, np.float32))):
        graph.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    onnx.save(graph, tmp_path / GRAPH)
    use_eight_bits(tmp_path / GRAPH)
    assert is_int8(tmp_path)
    [found] = onnxruntime.InferenceSession(tmp_path / GRAPH).run(None, {"tokens": tokens})
    expected = tokens @ weight.T + 1
    assert np.linalg.norm(found - expected) < 0.1 * np.linalg.norm(expected)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["modernbert", "bert"])
def test_an_exported_tagger_gives_the_same_scores_in_the_same_windows(sopo, tmp_path, kind):
    source = write_tagger(tmp_path / "source", kind, window=600)
    assert sopo("export", source, "--out", tmp_path / "out")[0] == 0
    ours, theirs = (Detector(model).detect_batch(ROWS) for model in (tmp_path / "out", source))
    assert [each.windows for each in ours] == [each.windows for each in theirs]
    assert ours[-1].windows > 1
    assert [each.score for each in ours] == pytest.approx([each.score for each in theirs], abs=1e-3)


@pytest.mark.slow
def test_an_export_keeps_its_language_and_holds_no_path_of_this_machine(reader):
    _, exported = reader
    found = Detector(exported).detect("The door is red.", "La porte est bleue et elle est dans la maison.")
    assert found.status == "error"
    assert sys.prefix.encode() not in (exported / "tagger.onnx").read_bytes()


def test_an_export_is_known_by_its_weights(tmp_path):
    for name in ("tokenizer.json", "tagger.onnx", "tagger.onnx.data"):
        (tmp_path / name).write_text("one")
    before = identities(str(tmp_path))[0]
    (tmp_path / "tagger.onnx.data").write_text("another")
    assert identities(str(tmp_path))[0] != before


@pytest.mark.slow
def test_a_forked_child_and_a_thread_that_outlives_the_main_one_can_detect(reader, monkeypatch):
    program = """
import os, sys, threading
from sopo import Detector
detector = Detector(sys.argv[1])
def check():
    print(detector.detect("The door is red. " * 50, "It is blue.").score, flush=True)
check()
if not os.fork():
    check()
    sys.exit()
assert os.wait()[1] == 0
threading.Thread(target=lambda: (threading.main_thread().join(), check())).start()
"""
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    printed = subprocess.check_output([sys.executable, "-c", program, reader[1]], text=True, timeout=60)
    first, *others = printed.split()
    assert others == [first, first]


@pytest.mark.slow
def test_a_gpu_that_the_engine_cannot_use_is_named(reader, monkeypatch, capsys):
    monkeypatch.setattr("sopo.models.predictors.encoders.has_gpu_files", lambda: True)
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CPUExecutionProvider"])
    Detector(reader[1])
    assert "onnxruntime-gpu" in capsys.readouterr().err


def test_cancelled_calls_never_run_more_than_two_passes():
    may_finish, started = threading.Event(), []

    def run(inputs):
        started.extend(inputs)
        assert may_finish.wait(60)
        return inputs

    async def request(lanes, number):
        CLIENT.set(object())
        return await lanes([number])

    async def hang_up():
        lanes = Lanes(run)
        for number in range(6):
            task = asyncio.create_task(request(lanes, number))
            await asyncio.sleep(0.01)
            task.cancel()
        may_finish.set()
        assert await request(lanes, "last") == ["last"]

    asyncio.run(hang_up())
    assert set(started) == {0, 1, "last"}


@pytest.mark.slow
def test_an_export_runs_without_torch_and_turns_telemetry_off_before_its_engine_loads(reader, monkeypatch):
    program = """
import os, sys
class Guard:
    def find_spec(self, name, path, target=None):
        assert name not in ("torch", "transformers"), name
        assert name != "onnxruntime" or os.environ["ORT_DISABLE_TELEMETRY"] == "1"
sys.meta_path.insert(0, Guard())
from sopo import Detector
print(Detector(sys.argv[1]).detect("The door is red.", "It is blue.").score, "onnxruntime" in sys.modules)
"""
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    score, has_loaded = subprocess.check_output([sys.executable, "-c", program, reader[1]], text=True).split()
    assert 0 < float(score) < 1
    assert has_loaded == "True"


@pytest.mark.slow
def test_what_an_export_cannot_do_is_refused(reader, tmp_path):
    source, exported = reader
    with pytest.raises(InputError, match="only in fp32"):
        Detector(exported, precision="bf16")
    with pytest.raises(InputError, match="can only detect"):
        export_tagger(str(exported), tmp_path / "again")
    with pytest.raises(InputError, match="exists"):
        export_tagger(source, Path(source))
    assert json.loads(Path(source, "sopo.json").read_text())["reader"]


@pytest.mark.parametrize("write", [write_entailment_deberta, write_model, lambda _: "word-overlap"])
def test_only_a_tagger_is_exported(tmp_path, write):
    with pytest.raises(InputError, match="not a token tagger"):
        export_tagger(str(write(tmp_path / "model")), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_second_client_is_served_while_the_first_ones_pass_is_still_running():
    short_is_done, order = threading.Event(), []

    def run(inputs):
        if inputs == ["long"]:
            assert short_is_done.wait(60)
        order.extend(inputs)
        return [each.upper() for each in inputs]

    async def request(lanes, *inputs):
        CLIENT.set(object())
        return await asyncio.gather(*(lanes([each]) for each in inputs))

    async def both():
        lanes = Lanes(run)
        first = asyncio.create_task(request(lanes, "long", "its next"))
        assert await asyncio.create_task(request(lanes, "short")) == [["SHORT"]]
        short_is_done.set()
        assert await first == [["LONG"], ["ITS NEXT"]]

    asyncio.run(both())
    assert order == ["short", "long", "its next"]
