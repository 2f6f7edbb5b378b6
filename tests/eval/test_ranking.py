import json

import numpy as np
import pytest
from sklearn import metrics

from sopo.eval.ranking import rank
from tests.support.examples import row, save


def test_the_figures_are_those_of_scikit_learn():
    draw = np.random.default_rng(0)
    scores = draw.random(500).round(2)  # with ties
    truths = draw.random(500) < scores
    found = rank(scores, truths)
    assert found["auroc"] == pytest.approx(metrics.roc_auc_score(truths, scores))
    assert found["average_precision"] == pytest.approx(metrics.average_precision_score(truths, scores))
    assert found["brier"] == pytest.approx(metrics.brier_score_loss(truths, scores))
    precision, recall, _ = metrics.precision_recall_curve(truths, scores)
    assert len(found["thresholds"]) == 6
    for each in found["thresholds"]:
        flags = scores >= each["threshold"]
        assert metrics.precision_score(truths, flags) == pytest.approx(each["precision"])
        assert each["precision"] >= each["wanted"]
        assert each["recall"] == pytest.approx(recall[precision >= each["wanted"]].max())


def test_calibration_is_the_mean_gap_within_tenths():
    found = rank([0.0, 0.05, 0.9, 1.0], [False, False, True, False])
    assert found["calibration_error"] == pytest.approx((0.05 + 0.9) / 4)
    assert rank([0.2, 0.9], [True, True]) is None


@pytest.mark.parametrize(
    ("text", "auroc"),
    [
        ("id,score\na,0.9\nb,0.4\nc,0.1\n", 1),
        ("ID;Predicted_Score;predicted_label\na;0,3;0\nb;0,4;0\nc;0,1;0\n", 0.5),
        ("id,score\na,0.9\nb,\nc,0.1\n", 1),
        ("id,score,error\na,,timeout\nb,0.4,\nc,0.1,\n", 0),
        ("id,score,predicted_label\na,5,1\nb,1,0\nc,0,0\n", None),
    ],
)
def test_score_takes_other_tools_scores(sopo, tmp_path, text, auroc):
    data = save(tmp_path / "rows.jsonl", [row("a"), row("b", spans=[]), row("c", spans=[])])
    (tmp_path / "theirs.csv").write_text(text)
    code, output, errors = sopo("score", tmp_path / "theirs.csv", "--data", data, "--json")
    assert (code, json.loads(output).get("ranking", {}).get("auroc")) == (0, auroc)
    assert ("has no score" in errors) == (auroc is None)
    assert ("AUROC" in sopo("score", tmp_path / "theirs.csv", "--data", data)[1]) == (auroc is not None)


def test_gold_labels_beside_a_score_are_not_the_prediction(sopo, tmp_path):
    data = save(tmp_path / "rows.jsonl", [row("a"), row("b", spans=[])])
    (tmp_path / "theirs.csv").write_text("id,label,score\na,1,0.1\nb,0,0.9\n")
    assert json.loads(sopo("score", tmp_path / "theirs.csv", "--data", data, "--json")[1])["case"]["f1"] == 0
