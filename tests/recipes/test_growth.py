import asyncio
import json
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from sopo import Example
from sopo.core.errors import InputError
from sopo.models.identity import identities
from sopo.recipes.btprop.calibration import Calibration
from sopo.recipes.btprop.corpus import Corpus
from sopo.recipes.btprop.growth import Edges, Grower, read_statements
from sopo.recipes.btprop.metrics import measure
from sopo.recipes.btprop.task import ParaphraseTask
from sopo.recipes.btprop.tree import Emissions
from sopo.recipes.config import BtpropSection, JudgeConfig
from tests.recipes.conftest import FOLLOWS, OPEN, RULED_OUT, scripted


def logic(premise, statement):
    """Texts are sets of words, and `not` denies the rest."""
    given, said = set(premise.split()), set(statement.split())
    if given ^ said == {"not"}:
        return RULED_OUT
    return FOLLOWS if said <= given else OPEN


def edges(**settings):
    return Edges(BtpropSection(**settings), scripted(logic), scripted(logic))


def grow(replies, **settings):
    async def reply(messages, seed, kind):
        statement = messages[0]["content"].rsplit("Statement: ", 1)[1].split("\n")[0]
        return SimpleNamespace(text=replies.get((kind, statement), ""))

    writer, claim = SimpleNamespace(reply=reply), Example(id="1", context="a c", response="a b")
    return asyncio.run(Grower(edges(**settings), writer, writer).grow(claim)).root


def test_edges_are_labelled_both_ways_and_unrelated_children_dropped():
    replies = {("paraphrases", "a b"): "Here:\n1. b a\n2. a\n3. a b c\n- not a b\nz\nA b."}
    root = grow(replies, variants=6, contradictions=True)
    relations = {child.text: child.relation for child in root.children}
    assert relations == {
        "b a": "equivalent",
        "a": "entailed",
        "a b c": "entailing",
        "not a b": "contradiction",
    }
    assert [child.score for child in root.children] == [0.1, 0.95, 0.1, 0.1]
    assert not grow({("paraphrases", "a b"): "not a b"}).children


@pytest.mark.parametrize(("depth", "below"), [(1, []), (2, ["a a"])])
def test_parts_grow_children_down_to_the_depth(depth, below):
    root = grow({("decomposition", "a b"): "a\nb", ("paraphrases", "a"): "a a\nb"}, depth=depth)
    assert [part.text for part in root.parts] == ["a", "b"]
    assert [child.text for child in root.parts[0].children] == below


def test_parts_that_leave_something_out_are_plain_children():
    root = grow({("decomposition", "a b"): "a\na a"})
    assert (root.parts, [child.relation for child in root.children]) == ([], ["entailed"] * 2)


@pytest.mark.parametrize(
    ("answer", "is_false", "reward"),
    [
        ("b a", True, 0.8 - 0.1990),
        ("b a", False, 0.2 - 0.8010),
        ("a b", True, -0.1),
        ("z", True, -0.1),
        ("", True, -0.1),
        ("b a\nb a a\nb b a", True, 0.8 - 0.1990 - 0.2),
    ],
)
def test_the_anchor_reward_and_its_penalties(answer, is_false, reward):
    task = ParaphraseTask(edges(variants=1), Emissions(), {"1": 0.8})
    claim = Example(id="1", context="a c", response="a b", label=is_false)
    assert asyncio.run(task.score(claim, answer)).value == pytest.approx(reward, abs=1e-4)
    assert "a c" not in task.prompt(claim).split("Statement: ")[-1]


def test_excluded_pages_take_no_place_among_the_results():
    corpus = Corpus(
        {"1": "tea tea tea", "2": "tea tea shop", "3": "tea shop door", "4": "rain", "5": "北京很大"}
    )
    assert corpus.search("the tea", 2) == ["1", "2"]
    assert corpus.search("the tea", 2, ["1"]) == ["2", "3"]
    assert corpus.search("北京", 2) == ["5"]
    assert corpus.search("snow", 2) == corpus.search("the", 2) == []


def test_metrics_take_false_claims_as_positive():
    systems = {"first": [0.9, 0.7, 0.8, 0.6], "second": [0.9, 0.8, 0.2, 0.1]}
    first, second = measure(systems, [True, True, False, False], list("abcd"))
    assert (first["auroc"]["value"], first["prauc"]["value"]) == pytest.approx((0.75, 5 / 6))
    assert (first["accuracy"], first["best_accuracy"], second["accuracy"]) == (0.5, 0.75, 1)
    assert second["auroc_difference"]["value"] == 0.25


def test_rankings_are_scikit_learns_when_scores_tie():
    scores, noise = np.random.default_rng(0).random((2, 200)).round(1)
    (ours,) = measure({"only": scores}, scores > noise, [str(n // 2) for n in range(200)])
    for name, theirs in (("auroc", roc_auc_score), ("prauc", average_precision_score)):
        assert ours[name]["value"] == pytest.approx(theirs(scores <= noise, -scores))
        assert ours[name]["low"] < ours[name]["value"] < ours[name]["high"]


def fit_blend(*columns):
    rows = [
        dict(zip(("prior", "posterior", "supported"), row, strict=True)) for row in zip(*columns, strict=True)
    ]
    return Calibration().with_blend(rows).weight


def test_a_variant_that_gets_no_verdict_earns_no_reward():
    silent = scripted(lambda premise, statement: None)
    task = ParaphraseTask(Edges(BtpropSection(), silent, silent), Emissions(), {"1": 0.8})
    assert asyncio.run(task.score(Example(id="1", context="a", response="a b"), "b c")).value is None


def test_a_stored_table_of_emissions_still_blends_with_the_raw_score(tmp_path):
    table = {"true": [0.1, 0.1, 0.1, 0.1, 0.6], "false": [0.6, 0.1, 0.1, 0.1, 0.1]}
    record = {"format_version": 1, "emissions": table, "blend_weight": 0.25, "judge": "j"}
    (tmp_path / "calibration.json").write_text(json.dumps(record))
    judge = JudgeConfig(backend="openai", model="j", base_url="http://127.0.0.1:9/v1")
    assert Calibration.read(tmp_path, judge).blend(0.8, 0.4) == pytest.approx(0.7)


def test_a_calibration_belongs_to_its_judges_weights_and_identifies_its_run(tmp_path):
    (tmp_path / "judge").mkdir()
    (tmp_path / "judge/model.safetensors").write_text("first")
    judge = JudgeConfig(model=str(tmp_path / "judge"))
    Calibration(threshold=0.7).write(tmp_path, judge)
    before = identities(str(tmp_path))[0]
    assert Calibration.read(tmp_path, judge).threshold == 0.7
    (tmp_path / "judge/model.safetensors").write_text("the second")
    with pytest.raises(InputError, match="has changed since"):
        Calibration.read(tmp_path, judge)
    Calibration(threshold=0.7).write(tmp_path, judge)
    assert identities(str(tmp_path))[0] != before


def test_the_blend_has_the_least_squared_error():
    priors, posteriors = np.random.default_rng(0).random((2, 50))
    truths, grid = priors + posteriors > 1, np.linspace(0, 1, 1001)
    errors = [np.square(w * posteriors + (1 - w) * priors - truths).sum() for w in grid]
    assert fit_blend(priors, posteriors, truths) == pytest.approx(grid[np.argmin(errors)], abs=1e-3)
    assert fit_blend([0.9, 0.1], [0.1, 0.9], [True, False]) == 0


def test_examples_that_a_writer_goes_on_to_invent_are_no_variants():
    assert read_statements("1. It rained.\n\nStatement: A dog barked.\n1. A dog made a noise.") == [
        "It rained."
    ]
