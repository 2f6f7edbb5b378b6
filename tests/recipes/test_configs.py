import pytest

from sopo.config_files import read_config
from sopo.recipes.config import BtpropConfig, SelfPlayConfig
from tests.support.runs import ROOT


@pytest.mark.parametrize("machine", ["laptop", "gpu"])
@pytest.mark.parametrize(("name", "kind"), [("selfplay", SelfPlayConfig), ("btprop", BtpropConfig)])
def test_the_shipped_recipes_load(name, kind, machine):
    config = read_config(kind, ROOT / f"configs/recipes/{name}-{machine}.toml", None)
    assert ("Qwen3" in config.stage().student.model) == (machine == "gpu")
