import json

from fastapi.testclient import TestClient

from sopo.core.detection import of_quotes
from sopo.core.locate import locate
from sopo.detect.checker import Checker, CheckOptions
from sopo.detect.server.app import ServerOptions, make_app
from sopo.models import kinds
from sopo.models.predictor import Recognised
from tests.support.examples import row, save


class NewNumbers:
    async def predict(self, example, seed, group=""):
        new = [word for word in example.response.split() if word.isdigit() and word not in example.context]
        return of_quotes(example.response, locate(example.response, new))


def test_detect_eval_and_serve_take_a_new_kind(sopo, tmp_path, monkeypatch):
    monkeypatch.setattr(kinds, "KINDS", [lambda spec: Recognised({}, lambda spec: NewNumbers())])
    labelled = row(1, context="In 1978", response="In 1987", spans=[[3, 7]])
    data, flags = save(tmp_path / "rows.jsonl", [labelled]), ["--model", "numbers", "--json"]
    assert json.loads(sopo("detect", data, "--out", tmp_path / "out.jsonl", *flags)[1])["rate"] == 1
    assert json.loads(sopo("eval", "--data", data, "--out", tmp_path / "eval", *flags)[1])["span"]["f1"] == 1
    client = TestClient(make_app(Checker(CheckOptions(model="numbers")), ServerOptions()), "http://127.0.0.1")
    assert client.post("/detect", json=labelled).json()["spans"][0]["text"] == "1987"
