"""Writes OpenRLHF's inputs, runs its trainer on the user's Ray cluster, and collects what it leaves."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from sopo.config import Config, OpenRlhfConfig
from sopo.core.console import say
from sopo.core.errors import InputError, SopoError
from sopo.core.files import JsonObject, partial_path, read_record, write_jsonl, write_record, write_text
from sopo.core.signals import check_signals
from sopo.data.labelled import labelled_row
from sopo.rl.stats import rollout_stats
from sopo.rl.trajectory import Group
from sopo.training.data import Inputs
from sopo.training.openrlhf.flags import DIFFERENCES, flags
from sopo.training.run.folder import RlResult, RunFolder
from sopo.training.schedule import draw
from sopo.training.student import Student

_AGENT = """from pathlib import Path

from sopo.training.openrlhf.executor import Executor


class AgentExecutor(Executor):
    folder = Path(__file__).parent
"""
_SCALARS = {
    "train/actor_grad_norm": "grad_norm",
    "train/policy_loss": "loss",
    "train/timing/step_total": "seconds",
}


def _gpus(cluster: OpenRlhfConfig) -> int:
    return cluster.nodes * cluster.gpus_per_node + cluster.engines


def check_cluster(config: OpenRlhfConfig) -> None:
    """Checks that the user's Ray cluster answers and has enough GPUs.

    SOPO never starts Ray itself, since its head process would ask cloud metadata addresses what it runs on.
    """
    command = [sys.executable, "-c", "import ray; ray.init(); print(ray.cluster_resources().get('GPU', 0))"]
    try:
        probe = subprocess.run(command, env=_environment(), capture_output=True, text=True, timeout=120)
    except subprocess.TimeoutExpired:
        raise SopoError("the Ray cluster does not answer; check RAY_ADDRESS") from None
    if probe.returncode:
        cause = probe.stderr.strip().rpartition("\n")[2]
        raise SopoError(f"cannot join a Ray cluster; start one, or set RAY_ADDRESS. Ray says: {cause}")
    wanted, found = _gpus(config), float(probe.stdout.split()[-1])
    if wanted > found:  # OpenRLHF would wait for them for ever.
        raise InputError(
            f"openrlhf.nodes x openrlhf.gpus_per_node + openrlhf.engines is {wanted}, "
            f"and the Ray cluster has {found:g} GPUs"
        )


def reinforce(
    config: Config, student: Student, inputs: Inputs, start: str | Path, run: RunFolder
) -> RlResult:
    """Runs the RL stage on OpenRLHF, and leaves its last model in the run folder's `model/`."""
    folder = run.path.resolve() / "openrlhf"
    if not (folder / "done.json").exists():
        model = str(Path(start).resolve() if Path(start).exists() else start)
        _write_job(config, inputs, model, folder)
        say(DIFFERENCES)
        student.free_device()
        _run([sys.executable, "-m", "openrlhf.cli.train_ppo_ray", *flags(config, model, folder)])
        write_record(folder / "done.json", {})
    updates = _collect(config, folder, run)
    if not updates:
        raise SopoError(f"none of the {config.train.steps} steps changed the weights; look at rollouts/")
    shutil.copytree(folder / "model", partial_path(run.model), dirs_exist_ok=True)
    student.finish_export(run.model)
    return RlResult(updates, model_step=config.train.steps)


def _write_job(config: Config, inputs: Inputs, model: str, folder: Path) -> None:
    """Writes OpenRLHF's inputs. They list every draw of the run, so one pass is `train.steps` steps."""
    examples, draws = inputs.parts.rl, config.train.steps * config.train.prompts_per_step
    write_jsonl(folder / "examples.jsonl", map(labelled_row, examples))
    rows = ({"id": draw(examples, config.seed, n)[0].id, "position": n} for n in range(draws))
    write_jsonl(folder / "positions.jsonl", rows)
    coaching = inputs.teacher_prompt.text if inputs.teacher_prompt else None
    job = {"config": config.model_dump(), "model": model, "prompt": inputs.prompt.text}
    write_record(folder / "job.json", job | {"teacher_prompt": coaching})
    write_text(folder / "agent.py", _AGENT)


def _environment() -> dict[str, str]:
    # With an address, even `auto`, Ray joins a cluster or fails; without one it would start its own.
    address = os.environ.get("RAY_ADDRESS", "")
    return {**os.environ, "RAY_ADDRESS": "auto" if address in ("", "local") else address}


def _run(command: list[str]) -> None:
    with subprocess.Popen(command, env=_environment(), stdout=2) as process:
        try:
            while process.poll() is None:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.5)
                check_signals()
        finally:
            process.terminate()
    if process.returncode:
        raise SopoError(
            f"OpenRLHF ended with code {process.returncode}; its output says why. "
            "The same command resumes from its last checkpoint"
        )


def _collect(config: Config, folder: Path, run: RunFolder) -> int:
    """Writes metrics.jsonl and rollouts/, and returns the number of steps that changed the weights."""
    # OpenRLHF shuffles the draws, but ends each batch before it begins the next.
    paths = sorted(folder.glob("groups/*.json"), key=lambda path: read_record(path)["time"])
    size = config.train.prompts_per_step
    scalars = _read_scalars(folder / "tensorboard")
    updates = 0
    run.rewind(0, -1)
    for step in range(1, config.train.steps + 1):
        groups = [Group.from_row(read_record(p), str(p)) for p in paths[(step - 1) * size : step * size]]
        if len(groups) < size:
            raise SopoError(f"OpenRLHF ended before step {step}; delete {folder} to begin RL again")
        for group in groups:
            for turn in group.turns:
                turn.policy_version = step - 1
        metrics = {"step": step, **rollout_stats(groups).to_row(), **scalars.get(step, {})}
        metrics["devices"] = _gpus(config.openrlhf)
        run.record_step(groups, metrics)
        has_rate_of_zero = step == 1 and config.learner.warmup_share > 0  # Its warm-up begins at 0.
        if metrics.get("grad_norm", 0) > 0 and not has_rate_of_zero:
            updates += 1
    return updates


def _read_scalars(folder: Path) -> dict[int, JsonObject]:
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(folder), {"scalars": 0}, purge_orphaned_data=False).Reload()
    steps: dict[int, JsonObject] = {}
    for tag in _SCALARS.keys() & set(events.Tags()["scalars"]):
        for event in events.Scalars(tag):
            steps.setdefault(event.step, {})[_SCALARS[tag]] = event.value
    return steps
