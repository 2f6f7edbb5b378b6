import shutil

from transformers import GenerationConfig

from sopo.engines.loading import load_renderer
from sopo.rl.render import Renderer
from tests.support.models import make_tokenizer


def test_every_end_token_of_the_generation_config_stops_a_turn(tiny, tmp_path):
    folder = shutil.copytree(tiny(), tmp_path / "model")
    end = load_renderer(folder).end_id
    GenerationConfig(eos_token_id=[end, 7]).save_pretrained(folder)
    renderer = load_renderer(folder)
    assert renderer.stop_ids == {end, 7}
    assert renderer.text([50, 7]) == renderer.text([50, end]) and not renderer.is_cut([50, 7])
    assert renderer.follow_up([50, 7], "Why?") == [end, *renderer.follow_up([50, end], "Why?")]


def test_a_turn_may_end_with_the_next_roles_marker():
    tokenizer = make_tokenizer("glm4moe")
    tokenizer.add_tokens(["<|user|>", "<|assistant|>"], special_tokens=True)
    renderer, marker = Renderer(tokenizer, 512), tokenizer.convert_tokens_to_ids("<|user|>")
    assert marker in renderer.stop_ids and renderer.answer("Fine.")[-1] == marker
    assert tokenizer.decode([marker, *renderer.follow_up([50, marker], "Why?")]).count("<|user|>") == 1
