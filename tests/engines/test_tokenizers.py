import pytest
from transformers import AutoConfig

from sopo import InputError
from sopo.engines.loading import load_tokenizer


@pytest.mark.parametrize("kind", ["deberta-v2", "bert", "roberta", "qwen3"])
def test_a_folder_without_tokenizer_files_is_refused(tmp_path, kind):
    AutoConfig.for_model(kind).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="no tokenizer files"):
        load_tokenizer(tmp_path)
