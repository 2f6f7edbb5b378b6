"""Opens a run folder on all ranks."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from sopo.config import Config, Precision, TrainConfig
from sopo.core.console import say
from sopo.core.files import JsonObject, lock_folder
from sopo.engines.devices import auto_on_cpu, enclosing_precision, fastest_precision, has_gpu
from sopo.engines.loading import load_model_config
from sopo.engines.matmul import fixed_kernels, uses_onednn
from sopo.engines.ranks import join_ranks
from sopo.models.weights import find_weights
from sopo.training.run.folder import RunFolder


@contextmanager
def opened(run: RunFolder, config: Config, identity: JsonObject, details: JsonObject) -> Iterator[None]:
    """Locks the folder, and begins a run there or checks that this is the run to resume."""
    ranks = join_ranks()
    with ExitStack() as stack:

        def begin() -> tuple[bool, Precision]:
            stack.enter_context(lock_folder(run.path))
            onednn = not has_gpu() and uses_onednn(run.used_onednn())
            precision = run.cpu_precision() or auto_precision(config)
            choices = {"ranks": ranks.count, "onednn": onednn, "cpu_precision": precision}
            run.open(config, identity, details | choices)
            return onednn, precision

        onednn, precision = ranks.first(begin)
        stack.enter_context(fixed_kernels(onednn))
        stack.enter_context(auto_on_cpu(precision))
        ranks.each(run.check_shared)
        yield


def auto_precision(config: Config) -> Precision:
    """Returns what the precision `auto` means for a new run on this machine's CPU.

    A stage of a recipe follows the recipe, and a run that reuses a cold start follows that run.
    """
    student = config.student
    if student.precision != "auto" or config.sampler.backend != "transformers":
        return "fp32"
    reused = RunFolder(Path(config.sft.reuse)).cpu_precision() if config.sft and config.sft.reuse else None
    if inherited := reused or enclosing_precision():
        return inherited
    is_tagger = student.form.is_encoder
    shape = find_weights(student.model).config() if is_tagger else load_model_config(student.model)
    return fastest_precision(shape.get_text_config().hidden_size)


def has_work_left(run: RunFolder, train: TrainConfig) -> bool:
    """Tells every rank whether the run is unfinished. If it is finished, this says how to go on with it."""
    if join_ranks().first(lambda: run.is_finished(train)):
        say(f"{run.path} is finished; raise train.steps, or the limit that ended it, to go on")
        return False
    return True
