import asyncio
import csv
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from sopo import InputError
from sopo.core.files import shipped
from sopo.experiments.ablate import check_sweep
from sopo.experiments.sweep import read_sweep
from tests.support.examples import load, save
from tests.support.forked import run_forked
from tests.support.runs import history, same_weights


def plan(name, styles=None, **overrides):
    return read_sweep(str(name), Path("out"), overrides, None, None, styles)


@pytest.mark.parametrize(
    "path", sorted(shipped("configs/ablations").glob("*.toml")), ids=lambda path: path.stem
)
def test_a_shipped_sweep_has_distinct_runs(path):
    configs = [job.config for job in plan(path.stem).runs]
    assert len(configs) >= 6 and len(set(map(repr, configs))) == len(configs)


def test_variants_share_a_cold_start_unless_their_students_differ():
    assert [len(plan(name).cold_starts) for name in ("methods", "styles", "rewards", "student-size")] == [
        1,
        1,
        1,
        4,
    ]


def test_a_cold_start_keeps_the_folder_that_earlier_releases_gave_it(tmp_path):
    (tmp_path / "config.toml").write_text('student.answer = "verdicts"\nsft.steps = 2')
    (tmp_path / "sweep.toml").write_text('config = "config.toml"\nvariants.a = {}')
    assert [start.folder.name for start in plan(tmp_path / "sweep.toml").cold_starts] == ["6ba777ff"]


def test_a_variant_may_go_on_from_the_shared_cold_start():
    sweep = plan("guidance")
    (start,) = sweep.cold_starts
    models = {job.variant: job.config.student.model for job in sweep.runs}
    assert (models["sft"], models["grpo"]) == (str(start.folder / "sft/model"), "blindspot-blank")
    assert all(job.config.log.group == job.variant for job in sweep.runs)


def test_a_folder_of_prompts_becomes_the_variants(tmp_path):
    for name in ("mine", "yours"):
        (tmp_path / f"{name}.txt").write_text("{{ response }} {{ gold }}")
    styles = {job.variant: job.config.teacher.style for job in plan("styles", tmp_path).runs}
    assert styles == {name: str(tmp_path / f"{name}.txt") for name in ("mine", "yours")}


def test_prompts_keep_a_baseline_without_a_teacher(tmp_path):
    (tmp_path / "mine.txt").write_text("{{ response }}")
    (tmp_path / "sweep.toml").write_text(
        'config = "one-node"\nbaseline = "grpo"\nvariants.grpo.train.method = "grpo"'
    )
    sweep = plan(tmp_path / "sweep.toml", tmp_path)
    assert (sweep.baseline, {job.variant for job in sweep.runs}) == ("grpo", {"grpo", "mine"})


def test_a_dry_run_refuses_what_the_sweep_would(sopo, tmp_path):
    (tmp_path / "sweep.toml").write_text('config = "demo"\nvariants.a.student.prompt = "missing.txt"')
    code, _, errors = sopo("ablate", tmp_path / "sweep.toml", "--dry-run", "--out", tmp_path / "out")
    assert (code, "missing.txt" in errors) == (2, True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[variants.a]\ntrain.step = 1", "variant a: .*did you mean train.steps"),
        ('[variants."../a"]', "cannot name a variant's folder"),
        ("[variants.a]\nseed = 4", "--seeds"),
        ('baseline = "b"\n[variants.a]', "baseline b is not"),
        ("seed = 1\n[variants.a]", "seed: Extra inputs"),
    ],
)
def test_a_mistake_in_a_sweep_is_refused_before_any_run(tmp_path, text, cause):
    (tmp_path / "sweep.toml").write_text(f'config = "demo"\n{text}')
    with pytest.raises(InputError, match=cause):
        plan(tmp_path / "sweep.toml")


def test_a_reused_cold_start_gives_the_same_run_and_another_is_refused(train):
    cold = {"sft.steps": 2, "sft.batch_size": 2, "train.steps": 1}
    first = train("first", **cold)[2]
    code, errors, second = train("second", **cold, sft__reuse=first)
    assert (code, "Cold start" in errors, history(second)) == (0, False, history(first))
    code, errors, _ = train("third", **cold | {"sft.steps": 3}, sft__reuse=first)
    assert (code, "has another sft.steps" in errors) == (2, True)
    fourth = train("fourth", **cold, sft__reuse=first, eval__split="validation")[2]
    assert all(row["id"].startswith("validation") for row in load(fourth / "eval/sft/predictions.jsonl"))


@pytest.fixture
def quick_processes(monkeypatch):
    """A sweep's cold start gets a new interpreter. Its other processes are forked, to skip their imports.

    Each run's steps are then given fixed times, so that the machine's speed decides no matched step.
    """
    start_fresh = asyncio.create_subprocess_exec

    async def start(*words, **options):
        if "cold-starts" in words[-1]:
            return await start_fresh(*words, **options)
        done = await asyncio.to_thread(run_forked, words[1:], [options["env"]], Path.cwd())
        metrics = Path(words[-1].removeprefix("--out=")) / "metrics.jsonl"
        if metrics.exists():
            seconds = 3 if "grpo" in metrics.parts[-3] else 5
            save(metrics, [line | {"seconds": seconds} for line in load(metrics)])
        options["stdout"].write((done.stdout + done.stderr).encode())
        return SimpleNamespace(wait=lambda: asyncio.sleep(0, done.returncode))

    monkeypatch.setattr(asyncio, "create_subprocess_exec", start)


@pytest.mark.slow
def test_a_sweep_survives_a_failed_run_resumes_and_ends_in_tables(sopo, guesser, tmp_path, quick_processes):
    (tmp_path / "sweep.toml").write_text(f"""
        config = "{guesser}"
        seeds = [5]
        [settings]
        sft = {{ steps = 1, batch_size = 2 }}
        eval.every = 1
        checkpoint.keep_all_best = true
        [variants]
        grpo = {{ train = {{ method = "grpo", steps = 2 }} }}
        sopo = {{ train = {{ steps = 5, learning_rate = 1e-6 }} }}
    """)
    out = tmp_path / "out"
    (out / "sopo/seed-5").mkdir(parents=True)
    (out / "sopo/seed-5/in-the-way").touch()
    code, _, errors = sopo("ablate", tmp_path / "sweep.toml", "--out", out)
    assert (code, "nor a run folder" in errors, "failed: sopo/seed-5" in errors) == (
        1,
        True,
        True,
    )
    (out / "sopo/seed-5/in-the-way").unlink()
    code, output, errors = sopo("ablate", tmp_path / "sweep.toml", "--out", out)
    assert (code, "grpo/seed-5: started" in errors, "Holm p" in output) == (0, False, True)
    assert same_weights(out / "grpo/seed-5/sft/model", out / "sopo/seed-5/sft/model")

    def names(table):
        return [line["system"] for line in csv.DictReader((out / "tables" / table).read_text().splitlines())]

    assert (names("scores.csv"), names("matched-flops.csv")) == (
        ["grpo", "sopo", "cold start"],
        ["grpo", "sopo"],
    )
    assert names("matched-device-hours.csv") == ["grpo", "sopo"]
    # GRPO took 6 s, in which SOPO took one step.
    costs = list(csv.DictReader((out / "tables/costs.csv").read_text().splitlines()))
    assert [line["time-matched"].split()[0] for line in costs] == ["2", "1"]
    shared = sopo("ablate", tmp_path / "sweep.toml", "--out", out, "--jobs=2")[1]
    assert ("at the device-hours" in output, "at the device-hours" in shared) == (True, False)
    budget = sum(line["flops"] for line in load(out / "grpo/seed-5/metrics.jsonl"))
    steps = [line["flops"] for line in load(out / "sopo/seed-5/metrics.jsonl")]
    step = max(n for n in range(6) if sum(steps[:n]) <= budget)
    assert step < 5 and (out / f"sopo/seed-5/eval/step-{step:06}/scores.json").exists()
    code, _, errors = sopo("ablate", tmp_path / "sweep.toml", "--out", out, "--reward.turns=last")
    assert (code, "holds another run: reward.turns" in errors) == (2, True)
    (tmp_path / "prompt.txt").write_text("{{ response }}")
    rerun = read_sweep(str(tmp_path / "sweep.toml"), out, {}, None, None, None)
    student = rerun.runs[0].config.student.model_copy(update={"prompt": str(tmp_path / "prompt.txt")})
    rerun.runs[0] = replace(
        rerun.runs[0], config=rerun.runs[0].config.model_copy(update={"student": student})
    )
    with pytest.raises(InputError, match="the student prompt changed"):
        check_sweep(rerun)
    assert sopo("report", out, "--out", tmp_path / "report.html")[0] == 0
