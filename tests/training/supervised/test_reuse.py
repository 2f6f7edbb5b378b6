import pytest

from sopo import InputError
from sopo.config_files import load_config
from sopo.training.run.folder import RunFolder
from sopo.training.run.identity import model_content
from sopo.training.supervised.reuse import reuse_cold_start


def test_a_cold_start_from_other_weights_is_refused_and_an_earlier_releases_is_taken(tmp_path):
    model = tmp_path / "start"
    model.mkdir()
    (model / "model.safetensors").write_text("first")
    (model / "spiece.model").write_text("which earlier releases did not count")
    config = load_config("blindspot", {"student.model": str(model)})

    def begun(name, start):
        run = RunFolder(tmp_path / name)
        run.path.mkdir()
        run.open(config, dict.fromkeys(["data", "sft dialogues", "student prompt"]) | start, {})
        return run

    def reuse(name, start):
        other = begun(name, start)
        other.sft_model.mkdir(parents=True)
        (other.path / "eval/sft").mkdir(parents=True)
        (other.path / "eval/sft/scores.json").write_text("{}")
        run = begun(f"after-{name}", {"starting model": model_content(str(model))})
        reuse_cold_start(run, other)
        return run.sft_model.exists()

    first = model_content(str(model))
    assert reuse("same", {"starting model": first})
    assert reuse("earlier", {"starting model": first[:1]})
    assert reuse("earliest", {})
    (model / "model.safetensors").write_text("the second")
    with pytest.raises(InputError, match="began with other weights"):
        reuse("other", {"starting model": first})
