"""A short run of the benchmark: our step beside TRL's."""

from importlib.util import find_spec
from pathlib import Path
from statistics import median

from sopo.bench.ours import time_ours
from sopo.bench.workload import Workload, choose_prompts
from sopo.engines.devices import has_gpu
from sopo.selftest.finding import Finding, require
from sopo.selftest.models import QWEN3_600M, shape, write_model

_STEPS = 3


def against_trl(folder: Path) -> Finding:
    if not find_spec("trl"):
        return Finding("TRL is not installed", status="left out")
    from sopo.bench.peer import time_trl

    size, prompt, answer, batch = (
        (QWEN3_600M, 700, 256, 8) if has_gpu() else (shape(128, 384, 2, 4, 2, 32), 400, 32, 2)
    )
    model = write_model(folder, size)
    work = Workload(model, choose_prompts("synthetic", model, prompt, _STEPS), answer, "auto")
    timings = time_trl(work, batch, {}), time_ours(work, 8192)
    written = {count for timing in timings for count in timing.sampled_tokens}
    require(written == {work.group_size * answer}, "the trainers did not generate the same number of tokens")
    theirs, ours = (median(map(sum, zip(t.sampling[1:], t.update[1:], strict=True))) for t in timings)
    text = f"a step of {work.group_size} x {answer} tokens takes {ours:.2f} s, and {theirs:.2f} s in TRL"
    return Finding(text, {"seconds": ours, "trl_seconds": theirs})
