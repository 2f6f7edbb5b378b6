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
from sopo.detect.checker import Checker, CheckOptions
from sopo.detect.server.admission import ServerOptions
from sopo.detect.server.app import make_app
from tests.detect.conftest import TEMPLATE, judge
from tests.support.endpoint import HANG
from tests.support.examples import CONTEXT, RESPONSE

pytestmark = pytest.mark.slow

ROW = {"context": CONTEXT, "response": RESPONSE}


@contextmanager
def serving(model, **options):
    app = make_app(Checker(CheckOptions(prompt=TEMPLATE, **model)), ServerOptions(**options))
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
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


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
        assert "row 1: no column for the response" in replies[2].json()["detail"]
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
        with pytest.raises(httpx.ReadTimeout):
            client.post("/detect", json=ROW, timeout=httpx.Timeout(60, read=1))
        wait_for(lambda: client.get("/health").json()["queued"] == 0)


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
    assert (code, f"cannot listen on 127.0.0.1, port {endpoint.server_port}" in errors) == (2, True)


def test_a_files_rows_are_taken_and_counted_first_and_options_are_refused(serve):
    with serve() as client:
        found = client.post("/detect", json={"id": "a", "contexts": [CONTEXT], "answer": RESPONSE}).json()
        assert (found["id"], found["status"]) == ("a", "hallucinated")
        assert client.post("/detect", json=[{}] * 300_000).status_code == 413
        assert client.post("/detect?threshold=0.9", json=ROW).status_code == 422


def test_stalled_uploads_take_no_place_and_time_out(serve, monkeypatch):
    monkeypatch.setattr("sopo.detect.server.admission._SILENT_SECONDS", 2)
    with (
        serve(max_queue=1) as client,
        socket.create_connection(("127.0.0.1", client.base_url.port), 60) as stalled,
    ):
        stalled.sendall(b"POST /detect HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{")
        assert client.post("/detect", json=ROW).status_code == 200
        assert b" 408 " in stalled.recv(99)


def test_metrics_count_requests_verdicts_failures_latency_and_the_queue(serve, endpoint):
    def scrape():
        families = text_string_to_metric_families(client.get("/metrics").text)
        return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}

    rows, key = (
        [ROW, ROW, ROW | {"response": "Yes."}, ROW | {"context": []}],
        {"Authorization": "Bearer secret"},
    )
    with serve(key="secret", max_queue=9) as client:
        assert client.post("/detect", json=rows, headers=key).status_code == 200
        assert client.post("/detect", json=ROW).status_code == 401
        client.get("/elsewhere")
        wait_for(lambda: ("sopo_requests_total", "401") in scrape())
        counts = {
            name: value for name, value in scrape().items() if name[0].endswith(("total", "count", "rows"))
        }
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
        endpoint.script = [HANG]
        body = json.dumps(ROW)
        head = (
            f"Authorization: Bearer secret\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
        )
        with socket.create_connection(("127.0.0.1", client.base_url.port)) as waiting:
            waiting.sendall(f"POST /detect HTTP/1.1\r\nHost: localhost\r\n{head}\r\n\r\n{body}".encode())
            wait_for(lambda: scrape()["sopo_queued_rows",] == 1)
        wait_for(lambda: scrape()["sopo_queued_rows",] == 0)
