"""Opens a tagger, as a plain tagger or as a reader, in ONNX Runtime or in torch.

The imports of both engines are late, so that each works without the other.
"""

from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from sopo.config import DEFAULT_DETECTOR
from sopo.core.console import say
from sopo.core.errors import InputError
from sopo.core.gpu_files import has_gpu_files
from sopo.core.prompts import Prompt
from sopo.engines.encoding import Runner, Vocabulary
from sopo.models.card import folder_of, is_exported
from sopo.models.predictor import Predictor
from sopo.models.predictors.reader import Reader
from sopo.models.predictors.reader_input import ReaderInput
from sopo.models.predictors.tag_input import TagInput
from sopo.models.predictors.tagger import Tagger
from sopo.models.spec import ModelSpec

TaggerInput = TagInput | ReaderInput


def input_of(prompt: Prompt, vocabulary: Vocabulary, is_reader: bool) -> TaggerInput:
    return ReaderInput(prompt, vocabulary) if is_reader else TagInput(prompt, vocabulary)


def tagger_of(model_input: TaggerInput, encoder: Runner, threshold: float) -> Predictor:
    if isinstance(model_input, ReaderInput):
        return Reader(model_input, encoder, threshold)
    return Tagger(model_input, encoder, threshold)


def open_tagger(prompt: Prompt, threshold: float, spec: ModelSpec) -> Predictor:
    if is_exported(spec.model):
        _check_precision(spec)
        return _open_exported(folder_of(spec.model), prompt, threshold)
    if spec.model == DEFAULT_DETECTOR and not _is_for_torch(spec):
        return _open_default(prompt, threshold, is_exact=spec.precision == "fp32")
    return _open_in_torch(spec, prompt, threshold)


def _check_precision(spec: ModelSpec) -> None:
    from sopo.engines.exported.running import is_int8

    precision = "int8" if is_int8(folder_of(spec.model)) else "fp32"
    if spec.precision not in ("auto", precision):
        raise InputError(f"{spec.model} is an exported tagger, which runs only in {precision}")


def _is_for_torch(spec: ModelSpec) -> bool:
    """Tell whether the default detector needs torch: for bf16, or for a GPU that only torch can use."""
    from sopo.engines.exported.running import can_use_gpu

    if spec.precision == "bf16":
        return True
    return has_gpu_files() and not can_use_gpu() and find_spec("torch") is not None


def _open_default(prompt: Prompt, threshold: float, is_exact: bool) -> Predictor:
    from sopo.engines.exported.from_adapter import assemble, exported_folder
    from sopo.engines.exported.running import can_use_gpu

    int8 = not (is_exact or (has_gpu_files() and can_use_gpu()))
    adapter = folder_of(DEFAULT_DETECTOR)
    try:
        folder = exported_folder(adapter, int8)
    except OSError:  # The cache cannot be written, as in many containers.
        with TemporaryDirectory() as temporary:
            assemble(adapter, Path(temporary), int8)
            return _open_exported(Path(temporary), prompt, threshold)
    return _open_exported(folder, prompt, threshold)


def _open_exported(folder: Path, prompt: Prompt, threshold: float) -> Predictor:
    from sopo.engines.exported.running import ExportedEncoder, can_use_gpu, is_int8

    on_gpu = has_gpu_files() and can_use_gpu() and not is_int8(folder)
    if has_gpu_files() and not on_gpu:
        say(
            "This tagger runs on the CPU. The GPU needs onnxruntime-gpu in place of onnxruntime, "
            "and an export with --precision fp32"
        )
    encoder = ExportedEncoder(folder, on_gpu)
    return tagger_of(input_of(prompt, encoder.vocabulary, encoder.is_reader), encoder, threshold)


def _open_in_torch(spec: ModelSpec, prompt: Prompt, threshold: float) -> Predictor:
    from sopo.engines.encoder import Encoder
    from sopo.models.weights import find_weights

    weights = find_weights(spec.model)
    model_input = input_of(prompt, weights.vocabulary(), weights.is_reader)
    return tagger_of(model_input, Encoder(weights.load(spec.precision)), threshold)
