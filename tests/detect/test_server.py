import asyncio
import json
import socket
import threading
import time
from contextlib import contextmanager

import httpx
import pytest
import uvicorn
from prometheus_client.parser import text_string_to_metric_families

from sopo.cli.checking.serve import _bind
from sopo.core.errors import InputError
from sopo.detect.checker import Checker, CheckOptions
from sopo.detect.server.admission import ServerOptions
from sopo.detect.server.app import make_app
from sopo.detect.server.flagged import FlaggedLog
from tests.detect.conftest import TEMPLATE, judge
from tests.support.endpoint import HANG
from tests.support.examples import CONTEXT, RESPONSE, load

pytestmark = pytest.mark.slow

ROW = {"context": CONTEXT, "response": RESPONSE}
CHAT = [
    {"role": "system", "content": f"You are the town's guide. {CONTEXT}"},
    {"role": "user", "content": "When did it open?"},
    {"role": "assistant", "content": RESPONSE},
    {"role": "user", "content": "Does bus 12 cross it?"},
    {"role": "assistant", "content": "I cannot say whether bus 12 does."},
]


@contextmanager
def serving(model, **options):
    app = make_app(Checker(CheckOptions(**{"prompt": TEMPLATE} | model)), ServerOptions(**options))
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", loop="asyncio"))
    with _bind("127.0.0.1", 0) as listener:
        listener.listen(512)
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        try:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def serve(endpoint):
    endpoint.answer = judge
    return lambda **options: serving({"model": "<judge>", "base_url": endpoint.url}, **options)


async def post_all(client, rows):
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
    async with httpx.AsyncClient(
        base_url=client.base_url, limits=limits, timeout=120, trust_env=False
    ) as many:
        return await asyncio.gather(*(many.post("/detect", json=row) for row in rows))


def wait_for(condition):
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextmanager
def posting(client, row, *headers):
    """Sends a request whose client hangs up at the end of the block."""
    body = json.dumps(row)
    lines = ["POST /detect HTTP/1.1", "Host: localhost", "Content-Type: application/json", *headers]
    lines += [f"Content-Length: {len(body)}", "", body]
    with socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
        connection.sendall("\r\n".join(lines).encode())
        yield


def scrape(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_one_row_a_batch_health_the_schema_and_the_page(serve):
    with serve() as client:
        one = client.post("/detect", json=ROW).json()
        assert one["spans"] == [
            {"start": 21, "end": 25, "text": "1987", "agreement": 1.0, "evidence": CONTEXT}
        ]
        first, second = client.post("/detect", json=[ROW, ROW | {"context": []}]).json()
        assert (first, second["status"], second["failure"]) == (one, "error", "no_context")
        assert client.get("/health").json() == {"status": "ok", "queued": 0}
        assert "429" in client.get("/openapi.json").json()["paths"]["/detect"]["post"]["responses"]
        assert "&lt;judge&gt;" in client.get("/").text


def test_a_key_is_required_if_set_and_else_a_local_host(serve, endpoint):
    with serve(key="secret") as client:
        headers = [{}, {"Authorization": "Bearer wrong"}, {"Authorization": b"Bearer \xe9"}]
        assert [client.post("/detect", json=ROW, headers=h).status_code for h in headers] == [401] * 3
        assert (endpoint.requests, "secret" in client.get("/").text) == ([], False)
        right = {"Authorization": "Bearer secret", "Host": "proxy.example"}
        assert client.post("/detect", json=ROW, headers=right).status_code == 200
    with serve() as client:
        hosts = ["rebound.example:8080", "localhost:8080", "[::1]:8080", "127.0.0.1"]
        assert [client.get("/health", headers={"Host": h}).status_code for h in hosts] == [403, 200, 200, 200]


def test_bad_bodies_are_refused_with_a_cause(serve, endpoint):
    bodies = {
        b"{": 422,
        b'{"context": "x", "response": "y", "threshold": 1}': 422,
        b'[{"context": "x"}]': 422,
        b"\xff": 400,
        b"[" * 4000: 400,
        b" " * 5001: 413,
        json.dumps([ROW] * 3).encode(): 413,
    }
    with serve(max_bytes=5000, max_queue=2) as client:
        client.headers["Content-Type"] = "application/json"
        replies = [client.post("/detect", content=body) for body in bodies]
        assert [reply.status_code for reply in replies] == list(bodies.values())
        assert "row 1" in replies[2].json()["detail"]
        assert client.post("/detect", content=iter([b" " * 3000] * 2)).status_code == 413
        as_a_form = client.post("/detect", content=json.dumps(ROW), headers={"Content-Type": "text/plain"})
        assert (as_a_form.status_code, endpoint.requests) == (422, [])


def test_a_failing_model_is_never_a_verdict_or_a_crash(serve, endpoint):
    endpoint.script = ['{"hallucination list": ["\\ud83d"]}', 400, 401]
    with serve() as client:
        assert client.post("/detect", json=ROW).json()["unlocated"] == ["\ud83d"]
        assert client.post("/detect", json=ROW).json()["failure"] == "request"
        assert client.post("/detect", json=ROW).status_code == 502


def test_256_clients_are_each_answered_or_refused(serve, endpoint):
    release = threading.Event()
    rows = [{"context": "None given.", "response": f"It is {n}."} for n in range(256)]
    with serve(max_queue=24) as client:
        endpoint.answer = lambda request: release.wait() and judge(request)

        async def crowd():
            first = asyncio.ensure_future(post_all(client, rows[:24]))
            await asyncio.to_thread(wait_for, lambda: len(endpoint.requests) == 24)
            others = await post_all(client, rows[24:])
            release.set()
            return await first, others

        answered, refused = asyncio.run(crowd())
        assert [reply.json()["spans"][0]["text"] for reply in answered] == list(map(str, range(24)))
        assert {(reply.status_code, reply.headers["Retry-After"]) for reply in refused} == {(429, "1")}
        assert client.post("/detect", json=ROW).status_code == 200


def test_a_client_that_leaves_frees_its_place(serve, endpoint):
    endpoint.script = [HANG]
    with serve(max_queue=1) as client:
        with posting(client, ROW):
            wait_for(lambda: client.get("/health").json()["queued"] == 1)
            assert scrape(client)["sopo_queued_rows",] == 1
        wait_for(lambda: client.get("/health").json()["queued"] == 0)
        assert scrape(client)["sopo_queued_rows",] == 0


def test_concurrent_requests_share_a_local_models_batches(tiny, monkeypatch):
    from sopo.engines.sampling.shared_decoder import SharedDecoder

    sizes, step = [], SharedDecoder.step
    with serving({"model": tiny(), "max_tokens": 8}) as client:

        def counted(decoder):
            if not sizes:  # the server answers while the model computes
                wait_for(lambda: client.get("/health").json()["queued"] == 6)
            sizes.append(len(decoder.jobs))
            return step(decoder)

        monkeypatch.setattr(SharedDecoder, "step", counted)
        replies = asyncio.run(post_all(client, [ROW | {"response": f"It is {n}."} for n in range(6)]))
    assert [reply.json()["failure"] for reply in replies] == ["unparsable"] * 6
    assert max(sizes) > 1


def test_a_port_in_use_is_named_before_the_model_loads(sopo, endpoint):
    code, _, errors = sopo("serve", "--model", "missing", "--port", endpoint.server_port)
    assert (code, f"port {endpoint.server_port}" in errors) == (2, True)


def test_a_files_rows_are_taken_and_counted_first_and_options_are_refused(serve):
    with serve() as client:
        found = client.post("/detect", json={"id": "a", "contexts": [CONTEXT], "answer": RESPONSE}).json()
        assert (found["id"], found["status"]) == ("a", "hallucinated")
        assert client.post("/detect", json=[{}] * 300_000).status_code == 413
        assert client.post("/detect?threshold=0.9", json=ROW).status_code == 422


def test_stalled_uploads_take_no_place_and_time_out(serve, monkeypatch):
    monkeypatch.setattr("sopo.detect.server.admission._SILENT_SECONDS", 600)
    with (
        serve(max_queue=1) as client,
        socket.create_connection(("127.0.0.1", client.base_url.port), 60) as stalled,
    ):
        stalled.sendall(b"POST /detect HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{")
        assert client.post("/detect", json=ROW).status_code == 200
        monkeypatch.setattr("sopo.detect.server.admission._SILENT_SECONDS", 0.01)
        stalled.sendall(b" ")  # The shorter limit holds from the next byte on.
        assert b" 408 " in stalled.recv(99)


def test_metrics_count_requests_verdicts_failures_and_latency(serve):
    rows = [ROW, ROW, ROW | {"response": "Yes."}, ROW | {"context": []}]
    with serve(key="secret", max_queue=9) as client:
        assert client.post("/detect", json=rows, headers={"Authorization": "Bearer secret"}).is_success
        assert client.post("/detect", json=ROW).status_code == 401
        client.get("/elsewhere")
        wait_for(lambda: scrape(client)["sopo_requests_total", "401"])
        metrics = scrape(client)
    counts = {name: value for name, value in metrics.items() if name[0].endswith(("total", "count", "rows"))}
    assert {name: value for name, value in counts.items() if value} == {
        ("sopo_requests_total", "200"): 1,
        ("sopo_requests_total", "401"): 1,
        ("sopo_verdicts_total", "hallucinated"): 2,
        ("sopo_verdicts_total", "clean"): 1,
        ("sopo_failures_total", "no_context"): 1,
        ("sopo_request_seconds_count",): 1,
        ("sopo_queue_limit_rows",): 9,
    }
    assert counts["sopo_failures_total", "request"] == counts["sopo_requests_total", "502"] == 0


def test_metrics_have_a_histogram_of_scores(endpoint):
    endpoint.answer = judge
    model = {"model": "judge", "base_url": endpoint.url, "samples": 2, "temperature": 1}
    with serving(model) as client:
        client.post("/detect", json=[ROW, ROW, ROW | {"response": "Yes."}, ROW | {"context": []}])
        metrics = scrape(client)
    buckets = [metrics["sopo_score_bucket", edge] for edge in ("0.01", "0.99", "1.0")]
    assert (buckets, metrics["sopo_score_count",], metrics["sopo_score_sum",]) == ([1, 1, 3], 3, 2)


def test_every_turn_of_a_list_of_messages_is_checked_and_takes_a_place_in_the_queue(serve):
    with serve(max_queue=3) as client:
        turns = client.post("/detect", json=CHAT).json()
        assert [(turn["turn"], turn["status"]) for turn in turns] == [(1, "hallucinated"), (2, "clean")]
        assert turns[0]["response"][turns[0]["spans"][0]["start"] :].startswith("1987")
        as_a_row, plain = client.post("/detect", json=[{"messages": CHAT}, ROW]).json()
        assert (as_a_row["turn"], as_a_row["turns"], "turns" in plain) == (1, turns, False)
        assert (as_a_row["status"], as_a_row["spans"]) == ("hallucinated", turns[0]["spans"])
        assert client.post("/detect", json=[{"messages": CHAT}] * 2).status_code == 413
        assert client.post("/detect", json=CHAT[1:] * 20_000).status_code == 413
        assert scrape(client)["sopo_verdicts_total", "hallucinated"] == 3


def test_flagged_rows_are_logged_privately_for_detect_and_the_review_page(serve, detect, tmp_path):
    log, page = tmp_path / "logs/flagged.jsonl", tmp_path / "review.html"
    rows = [
        ROW | {"id": "wrong", "api_key": "sk-secret"},
        ROW | {"id": "right", "response": "Yes."},
        ROW | {"id": "ungrounded", "context": []},
        {"id": "chat", "messages": CHAT},
    ]
    with serve(key="secret", flagged_log=log) as client:
        client.headers["Authorization"] = "Bearer secret"
        client.post("/detect", json=rows)
        client.post("/detect", json=CHAT)
    assert (log.stat().st_mode & 0o777, "secret" in log.read_text()) == (0o600, False)
    assert [row["id"] for row in load(log)][:3] == ["wrong", "ungrounded", "chat#turn-1"]
    assert load(log)[3]["id"].endswith("#turn-1")

    flags = ["--by", "flagged_at:day", "--allow-failed", 0.25, "--report", page, "--json"]
    code, output, _ = detect(log, "--out", tmp_path / "out.jsonl", *flags)
    summary = json.loads(output)
    assert (code, summary["rows"], summary["rate"], summary["conversations"]["count"]) == (0, 4, 1, 2)
    assert "1987" in page.read_text()


def test_the_log_survives_rotation_half_a_line_and_a_disk_that_fails(serve, tmp_path, capfd):
    log = tmp_path / "flagged.jsonl"
    log.write_text('{"flagged_at": "2024-')
    log.chmod(0o644)
    with serve(flagged_log=log) as client:
        client.post("/detect", json=ROW | {"id": "first"})
        assert json.loads(log.read_text().splitlines()[1])["id"] == "first"
        assert log.rename(tmp_path / "older.jsonl").stat().st_mode & 0o777 == 0o600
        log.mkdir()
        assert [client.post("/detect", json=ROW).json()["status"] for _ in range(2)] == ["hallucinated"] * 2
        assert capfd.readouterr().err.count("flagged.jsonl cannot") == 1
        log.rmdir()
        client.post("/detect", json=ROW | {"id": "second"})
    assert ([row["id"] for row in load(log)], log.stat().st_mode & 0o777) == (["second"], 0o600)


def test_nothing_is_logged_unasked_or_into_another_file(serve, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with serve() as client:
        assert client.post("/detect", json=ROW).json()["status"] == "hallucinated"
    assert list(tmp_path.iterdir()) == []
    (tmp_path / "mine.jsonl").write_text(json.dumps(ROW))
    for name in ("mine.jsonl", "flagged.csv"):
        with pytest.raises(InputError, match=name):
            FlaggedLog(tmp_path / name)
    assert load(tmp_path / "mine.jsonl") == [ROW]
