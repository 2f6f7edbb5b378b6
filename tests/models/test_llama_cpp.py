"""`sopo detect` against llama.cpp's real server, which conda-forge has as `llama.cpp`.

The model is tiny and random. A grammar in each request decides what it writes.
"""

import json
import os
import re
import shutil
import struct
import subprocess
import threading

import numpy as np
import pytest

from sopo.core.answer import format_answer
from tests.support.examples import CONTEXT, RESPONSE, load, save

pytestmark = [
    pytest.mark.extra,
    pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama.cpp's llama-server on PATH"),
]

WINDOW = 1024  # tokens, each of which is one character
WIDTH = 32
KEY = "a-key-for-this-test"
PROMPT = "{{ context }} {{ response }}"
FLAGS_1987 = json.dumps({"grammar": f"root ::= {json.dumps(format_answer(['1987']))}"})
NEVER_ENDS = json.dumps({"grammar": 'root ::= "a" root'})
GGUF_TYPES = {int: (5, "<i"), float: (6, "<f")}


def pack(value):
    """Returns a value's type and bytes in the GGUF format."""
    if isinstance(value, str):
        return 8, struct.pack("<Q", len(value.encode())) + value.encode()
    if isinstance(value, list):
        types, items = zip(*map(pack, value), strict=True)
        return 9, struct.pack("<IQ", types[0], len(items)) + b"".join(items)
    if isinstance(value, np.uint32):
        return 4, value.tobytes()
    number, layout = GGUF_TYPES[type(value)]
    return number, struct.pack(layout, value)


def write_gguf(path):
    """Writes a Llama of one layer whose tokens are bytes."""
    tokens = ["<unk>", "<s>", "</s>", "\u2581", *(f"<0x{byte:02X}>" for byte in range(256))]
    settings = {
        "general.architecture": "llama",
        "llama.context_length": np.uint32(WINDOW),
        "llama.embedding_length": np.uint32(WIDTH),
        "llama.feed_forward_length": np.uint32(WIDTH),
        "llama.block_count": np.uint32(1),
        "llama.attention.head_count": np.uint32(1),
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [2, 3, 3, 1] + [6] * 256,  # unknown, control, normal and byte
    }
    matrices = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
    shapes = {"token_embd": (WIDTH, len(tokens)), "output_norm": (WIDTH,)}
    shapes |= {"blk.0.attn_norm": (WIDTH,), "blk.0.ffn_norm": (WIDTH,)}
    shapes |= {f"blk.0.{name}": (WIDTH, WIDTH) for name in matrices}

    header = b"GGUF" + struct.pack("<IQQ", 3, len(shapes), len(settings))
    for name, value in settings.items():
        kind, packed = pack(value)
        header += pack(name)[1] + struct.pack("<I", kind) + packed
    weights, random = b"", np.random.default_rng(0)
    for name, shape in shapes.items():
        header += pack(f"{name}.weight")[1]
        header += struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, 0, len(weights))
        weights += random.normal(0, 0.1, shape).astype("<f4").tobytes()
    path.write_bytes(header + bytes(-len(header) % 32) + weights)
    return path


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    model = write_gguf(tmp_path_factory.mktemp("llama") / "tiny.gguf")
    words = ["llama-server", "--model", model, "--alias", "tiny", "--chat-template", "chatml", "--offline"]
    words += ["--host", "127.0.0.1", "--port", "0", "--ctx-size", str(WINDOW), "--threads", "1"]
    environment = os.environ | {"LLAMA_API_KEY": KEY}
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True, env=environment) as server:
        log = []
        for line in server.stderr:
            log.append(line)
            if address := re.search(r"listening on (http://127\.0\.0\.1:\d+)", line):
                break
        else:
            pytest.fail("".join(log))
        drain = threading.Thread(target=server.stderr.read)  # a full pipe would stall the server
        drain.start()
        yield address[1] + "/v1"
        server.kill()
        drain.join()


@pytest.fixture
def detect(sopo, url, tmp_path, monkeypatch):
    """Checks the response against each context, and returns the exit code, the lines and the errors."""
    monkeypatch.setenv("TINY_KEY", KEY)

    def run(contexts, *flags, prompt=PROMPT):
        rows = [{"context": context, "response": RESPONSE} for context in contexts]
        out = tmp_path / "out.jsonl"
        words = ["detect", save(tmp_path / "logs.jsonl", rows), "--out", out, "--extra-body", FLAGS_1987]
        words += ["--model", "tiny", "--base-url", url, "--api-key-env", "TINY_KEY"]
        code, _, errors = sopo(*words, *(["--prompt", prompt] if prompt else []), *flags)
        return code, load(out) if out.exists() else [], errors

    return run


def flagged(line):
    return [span["text"] for span in line["spans"]]


def filler(characters):
    return ("Rain fell. " * characters)[:characters]


def test_rows_are_checked_billed_and_resumed(detect):
    contexts = [f"{CONTEXT} It has {n} arches." for n in range(6)]
    code, lines, errors = detect(contexts)
    assert (code, [flagged(line) for line in lines]) == (0, [["1987"]] * 6), errors
    assert lines[0]["made_by"]["served"]["model"] == "tiny"
    assert "for 6 replies" in errors
    code, again, errors = detect(contexts)
    assert (code, again, "0 of 6 rows" in errors) == (0, lines, True)


def test_a_context_over_the_window_is_read_in_windows(detect):
    code, (line,), errors = detect([filler(3 * WINDOW)])
    assert (code, flagged(line), line["windows"] >= 4) == (0, ["1987"], True), errors


def test_a_context_that_leaves_no_room_for_the_answer_is_read_in_windows(detect):
    sizes = range(WINDOW - 180, WINDOW - 60, 10)  # with the rest of the prompt, these straddle the window
    code, lines, errors = detect([filler(size) for size in sizes], "--concurrency", 1)
    assert (code, [flagged(line) for line in lines]) == (0, [["1987"]] * len(sizes)), errors
    assert (lines[0]["windows"], lines[-1]["windows"]) == (1, 2)


def test_rows_that_only_overflow_together_get_the_verdicts_that_they_get_alone(detect):
    code, lines, errors = detect([f"{n} {filler(WINDOW // 2)}" for n in range(8)], "--retries", 0)
    assert (code, [line["windows"] for line in lines]) == (0, [1] * 8), errors


@pytest.mark.parametrize("limit", [["--max-tokens", 5], []])
def test_an_answer_that_is_cut_off_is_never_clean(detect, limit):
    code, (line,), _ = detect([CONTEXT], "--extra-body", NEVER_ENDS, *limit)
    assert (code, line["status"], line["failure"]) == (1, "error", "unparsable")


def test_a_wrong_key_stops_the_job_and_is_not_shown(detect, monkeypatch):
    monkeypatch.setenv("TINY_KEY", "another-key-altogether")
    code, lines, errors = detect([CONTEXT])
    assert (code, lines, "401" in errors, "altogether" in errors) == (1, [], True, False)


def test_its_users_own_weights_need_a_prompt(detect):
    code, lines, errors = detect([CONTEXT], prompt=None)
    assert (code, lines, "--prompt reasoning" in errors) == (2, [], True)
