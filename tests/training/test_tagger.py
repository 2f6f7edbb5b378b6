import json
import re
import shlex
import shutil
from functools import partial
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest
import safetensors.torch
import torch
from transformers import AutoModelForTokenClassification

from sopo import Detector, Example, InputError, Span, load_examples
from sopo.config_files import load_config
from sopo.core.detection import Judged, scored
from sopo.core.seeds import derive_random
from sopo.engines.encoder import Weights
from sopo.engines.tagging import token_logits
from sopo.models.predictors.words import at_threshold
from sopo.rl.packing import pack_of, tagged_row
from sopo.training.tagger.data import read_tagger_inputs
from sopo.training.validation import validate_predictor
from tests.support.examples import load, row, save
from tests.support.models import write_encoder, write_tagger
from tests.support.runs import ROOT, flags, launch, same_weights

pytestmark = pytest.mark.slow


def shouted_rows(size, split):
    """The word in capitals is the unsupported one."""
    rows = []
    for index in range(size):
        draw = derive_random(split, index)
        words = draw.sample(["red", "blue", "green", "pink"], 3)
        if shouts := index % 3:
            words[shouts] = words[shouts].upper()
        response = " ".join(words)
        spans = [[start := response.index(words[shouts]), start + len(words[shouts])]] if shouts else []
        context = f"{split} {index // 2}"
        rows.append(row(f"{split}-{index}", context=context, response=response, spans=spans, split=split))
    return rows


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tagger")
    rows = shouted_rows(40, "train") + shouted_rows(8, "validation") + shouted_rows(24, "test")
    encoder, prompt = write_encoder(folder / "encoder"), folder / "prompt.txt"
    prompt.write_text("{{ passages | join }}")
    (folder / "config.toml").write_text(f"""
        extends = "tagger-laptop"
        student = {{ model = "{encoder}", layers = 2, prompt = "{prompt}" }}
        data = {{ source = "{save(folder / "rows.jsonl", rows)}" }}
        sft = {{ epochs = 8, learning_rate = 1e-2 }}
        lora = {{ rank = 4 }}
        learner = {{ frozen_layers = 0 }}
    """)
    return folder / "config.toml"


@pytest.fixture(scope="module")
def trained(config):
    from sopo.cli import main

    assert main(["train", str(config), "--out", str(config.parent / "run")]) == 0
    return config.parent / "run"


@pytest.fixture
def tune(sopo, config, tmp_path):
    def run(out="run", **settings):
        return *sopo("train", config, "--out", tmp_path / out, *flags(settings)), tmp_path / out

    return run


def scores(model, response="red GREEN blue"):
    found = Detector(model).detect("a context", response)
    return [span.text for span in found.spans], round(found.score, 3)


def test_it_learns_and_keeps_its_threshold(trained):
    summary = json.loads((trained / "summary.json").read_text())
    assert summary["span_f1"]["final"] == 1 and summary["span_f1"]["flag_all"] < 0.5
    assert len(load(trained / "sft/metrics.jsonl")) == 8 * 40 / 8
    card = json.loads((trained / "model/sopo.json").read_text())
    assert card["threshold"] == load(trained / "sft/validation.jsonl")[-1]["threshold"] != 0.5
    assert scores(trained / "model")[0] == ["GREEN"]


def test_a_low_share_of_errors_changes_the_saved_threshold_and_not_the_score():
    wrong = Example(id="wrong", context="", response="a" * 10, spans=(Span(0, 10),))
    right = Example(id="right", context="", response="b" * 4)
    parts = {"wrong": [(0, 6, 0.9), (6, 10, 0.2)], "right": [(0, 2, 0.3)]}

    async def predict(example, *_):
        return Judged.of((), [scored(example.response, Span(a, b), p) for a, b, p in parts[example.id]])

    validate = partial(validate_predictor, SimpleNamespace(predict=predict), [wrong, right], {}, at_threshold)
    plain, weighted = validate(), validate(error_share=0.05)
    assert plain.threshold < 0.2 < 0.3 < weighted.threshold
    assert plain.score == weighted.score


def test_the_adapter_alone_is_the_same_detector(trained, tmp_path):
    adapter = shutil.copytree(trained / "model/adapter", tmp_path / "adapter")
    assert scores(adapter) == scores(trained / "model")


def test_a_missing_base_model_is_named_with_the_command_that_fetches_it(trained, tmp_path):
    path = shutil.copytree(trained / "model/adapter", tmp_path / "adapter") / "adapter_config.json"
    moved = {"base_model_name_or_path": str(tmp_path / "gone"), "revision": "abc"}
    path.write_text(json.dumps(json.loads(path.read_text()) | moved))
    with pytest.raises(InputError, match=r"hf download \S+gone .* --revision abc"):
        Detector(path.parent)


def test_the_lettucedetect_package_gives_the_same_spans(tune):
    from lettucedetect.detectors.transformer import TransformerDetector

    *_, run = tune(student__prompt="lettucedetect", sft__epochs=3)
    given = ["a context"], "red GREEN blue PINK"
    theirs = TransformerDetector(str(run / "model")).predict(*given, None, output_format="spans")
    ours = Detector(run / "model", threshold=0.5).detect(*given).spans
    assert theirs and [(s.start, s.end) for s in ours] == [(s["start"], s["end"]) for s in theirs]


@pytest.mark.parametrize(("rank", "has_adapter"), [(4, True), (2, False), (0, False)])
def test_training_goes_on_from_an_adapter(tune, trained, rank, has_adapter):
    earlier = save(trained.parent / "earlier.jsonl", shouted_rows(4, "test"))
    settings = {"sft__epochs": 0.2, "sft__learning_rate": 1e-9, "learner__frozen_layers": 1}
    code, output, _, run = tune(
        student__model=trained / "model/adapter",
        lora__rank=rank,
        eval__base=True,
        eval__earlier=earlier,
        **settings,
    )
    assert code == 0 and scores(run / "model") == scores(trained / "model")
    assert (run / "model/adapter").exists() == has_adapter
    assert not has_adapter or scores(run / "model/adapter") == scores(trained / "model")
    assert "24 held-out rows from 12 sources, span F1 went from 100.00 to 100.00" in output
    assert "4 rows of the earlier data from 2 sources" in output and "too few to tell" in output


def test_a_gain_is_called_one(tune, trained, tmp_path):
    (shutil.copytree(trained, tmp_path / "run") / "summary.json").unlink()  # Only the scoring is left to do.
    _, output, *_ = tune(eval__base=True)
    (line,) = [line for line in output.splitlines() if "a gain" in line and "span F1" in line]
    assert re.findall(r"\+?\d+\.\d\d", line)[:5] == ["0.00", "100.00", "+100.00", "+100.00", "+100.00"]


def test_a_stopped_run_ends_with_the_same_weights(tune, trained, monkeypatch):
    def stop_once(self):
        if next(calls) == 27:
            raise KeyboardInterrupt

    calls = count()
    monkeypatch.setattr("sopo.engines.ranks.Ranks.check_signals", stop_once)
    assert tune()[0] == 130
    code, _, errors, run = tune()
    assert code == 0 and "Resuming" in errors and same_weights(run / "model", trained / "model")


def test_two_ranks_at_zero_3_give_the_model_of_one(tune, config, tmp_path):
    settings = {"learner__zero_stage": 3, "learner__gradient_checkpointing": True, "out": tmp_path / "two"}
    result = launch("sopo/train.py", config, *flags(settings), "--sft.epochs=0.6", ranks=2)
    assert result.returncode == 0, result.stderr
    one = scores(tune(sft__epochs=0.6)[-1] / "model")
    assert scores(tmp_path / "two/model") == scores(tmp_path / "two/model/adapter") == one


def test_another_kind_of_encoder_learns_without_lora(tune, tmp_path):
    settings = {"student__model": write_encoder(tmp_path / "bert", "bert"), "lora__rank": 0}
    assert "needs a ModernBERT" in tune(**settings)[2]
    code, *_, run = tune(**settings, sft__share_contexts=False, sft__learning_rate=3e-3)
    assert code == 0 and scores(run / "model")[0] == ["GREEN"]


def test_the_report_and_the_doctor_take_it(sopo, config, trained, tmp_path):
    assert sopo("report", trained, "--out", tmp_path / "report.html")[0] == 0
    assert "100.00" in (tmp_path / "report.html").read_text()
    code, output, _ = sopo("doctor", config)
    assert code == 0 and "40 training, 8 validation and 24 test rows" in output


def test_a_token_is_labelled_by_the_spans_that_it_touches(config, tmp_path):
    rows = [row(str(n), context=f"c{n}", response="aé bc", spans=[[1, 2], [4, 5]]) for n in range(3)]
    inputs = read_tagger_inputs(
        load_config(str(config), {"data.source": str(save(tmp_path / "a.jsonl", rows))})
    )
    assert inputs.sft_rows[0][0].verdicts == [0, 1, 1, 0, 0, 1]  # é is two bytes


def test_a_row_beyond_the_window_can_be_skipped(tune, config, tmp_path):
    long = row("long", context="x" * 5000, response="a", spans=[], split="train")
    source = save(tmp_path / "long.jsonl", [*load(Path(load_config(str(config)).data.source)), long])
    *_, run = tune(data__source=source, data__overlong="skip", sft__epochs=0.1)
    assert json.loads((run / "run.json").read_text())["skipped"] == ["id long"]


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ({"train.steps": 5}, "train.steps must be 0"),
        ({"sampler.backend": "vllm"}, "sampler.backend does not apply"),
        ({"sft.steps": 5}, "sft.epochs replaces sft.steps"),
        ({"student.answer": "verdicts"}, "sft.share_contexts is for tags"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(setting, cause):
    with pytest.raises(InputError, match=cause):
        load_config("tagger-laptop", setting)


def test_gradients_equal_those_of_transformers(tmp_path):
    ours = Weights(write_tagger(tmp_path)).load("fp32")
    stock = AutoModelForTokenClassification.from_pretrained(tmp_path, attn_implementation="eager")
    torch.manual_seed(0)
    rows = [[5, 6, *torch.randint(3, 250, [length]).tolist()] for length in (7, 40)]
    token_logits(ours, pack_of(tagged_row(ids, {}) for ids in rows)).log_softmax(-1)[:, 1].sum().backward()
    sum(stock(torch.tensor([ids])).logits.log_softmax(-1)[..., 1].sum() for ids in rows).backward()
    for mine, theirs in zip(ours.parameters(), stock.parameters(), strict=True):
        assert (mine.grad - theirs.grad).norm() < 1e-3 * theirs.grad.norm()


@pytest.mark.parametrize("opening", [3, 8, 30])
def test_a_shared_context_is_read_once_and_exactly_where_the_responses_agree(tmp_path, opening):
    model = Weights(write_tagger(tmp_path)).load("fp32")
    ids, other = list(range(3, opening + 23)), [9] * (opening + 20)
    alone = token_logits(model, pack_of([tagged_row(ids, {})]))
    pack = pack_of(tagged_row(each, {opening: True}, True) for each in (ids, ids, other))
    assert pack.branch_sizes == [opening + 20, 20, opening + 20]
    assert torch.allclose(token_logits(model, pack)[pack.paths[1]], alone, atol=1e-3)


def test_a_trained_tagger_keeps_its_layers_prompt_and_threshold(sopo, trained, tmp_path):
    rows = save(tmp_path / "few.jsonl", [each | {"split": ""} for each in shouted_rows(12, "few")])
    words = ["train", "tune", "--student.model", trained / "model", "--data.source", rows, "--sft.epochs=0.1"]
    code, _, errors = sopo(*words, "--out", tmp_path / "run")
    assert code == 0 and "so the threshold stays" in errors
    assert len(list((tmp_path / "run/eval").glob("earlier-*/scores.json"))) == 2  # guarded by default
    for name in ("sopo.json", "config.json"):
        assert (tmp_path / "run/model" / name).read_text() == (trained / "model" / name).read_text()
    code, _, errors = sopo(*words, "--student.layers=1", "--out", tmp_path / "cut")
    assert code == 2 and "cannot be cut" in errors


@pytest.mark.parametrize("damage", ["a tensor lost", "no file", "a pointer", "a whole model beside it"])
def test_a_damaged_adapter_is_refused(trained, tmp_path, damage):
    path = shutil.copytree(trained / "model/adapter", tmp_path / "adapter") / "adapter_model.safetensors"
    {
        "a tensor lost": lambda: safetensors.torch.save_file(
            dict(list(safetensors.torch.load(path.read_bytes()).items())[:-1]), path
        ),
        "no file": path.unlink,
        "a pointer": lambda: path.write_text("version 1"),
        "a whole model beside it": lambda: shutil.copy(trained / "model/config.json", path.parent),
    }[damage]()
    with pytest.raises(InputError, match="adapter"):
        Detector(path.parent)


def test_the_documented_commands_distil_the_demos_student(sopo, config, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small = {"eval__test_rows": 4, "eval__validation_rows": 16, "sft__steps": 1, "eval__base": False}
    small |= {"student__model": tiny(), "rollout__max_episode_tokens": 2048, "out": "runs/demo"}
    assert sopo("sft", "demo-verdicts", *flags(small))[0] == 0
    page = (ROOT / "docs/training.md").read_text().partition("### Distilling")[2]
    cheaper = {"detect": ["--limit=40"], "train": ["--student.model", config.parent / "encoder"]}
    for line in re.search(r"```sh\n(.*?)```", page, re.S)[1].splitlines():
        words = shlex.split(line, comments=True)[1:]
        code, _, errors = sopo(*words, *cheaper.get(words[0], []))
        assert code == 0, errors
    rows = load_examples("runs/labels.jsonl", "train")
    said = Detector("runs/demo/model").detect_batch(map(vars, rows))
    assert [each.quotes for each in rows] == [[span.text for span in found.spans] for found in said]
    assert "40 rows are model-labelled" in Path("runs/tagger/model/README.md").read_text()
    assert Detector("runs/tagger/model").detect("city: Paris", "It is in Tokyo.").score is not None


def test_rows_that_are_all_faithful_are_refused(tune, tmp_path):
    rows = [each | {"spans": []} for each in shouted_rows(40, "train")]
    code, _, errors, run = tune(data__source=save(tmp_path / "faithful.jsonl", rows))
    assert (code, "no training row has a span" in errors, run.exists()) == (2, True, False)
