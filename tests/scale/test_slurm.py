"""configs/slurm.sh, with stand-ins for Slurm's commands, ssh and curl, which note how they are called."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.runs import ROOT

pytestmark = pytest.mark.slow

# Once it has started, training does what $TRAINING says. It is `wait` for a job that is signalled.
STAND_INS = {
    "srun": """
        [[ $* == *job-name=train* ]] || exec ${SERVER:-sleep 500}
        echo "ranks $WORLD_SIZE $LOCAL_SIZE" >>calls
        [[ $TRAINING == wait ]] || exit $TRAINING
        kill -USR1 $PPID
        until grep -q '^scancel --signal=TERM 7.3' calls; do sleep 0.1; done
        exit 130
    """,
    "scontrol": "[[ $1 != show ]] || seq -f 'node%g' $NODES",
    "squeue": """
        case $* in
            --steps*) printf 'server-8000 7.0\\ntrain 7.3\\n' ;;
            *PreemptTime) echo ${PREEMPTED:-N/A} ;;
            *) echo $STATE ;;
        esac
    """,
    "scancel": "",
    "ssh": "exec sleep 500",
    "curl": '[[ -z $SERVER ]] && grep -q -- "^srun.*--port=$(basename "${*%/health}" | cut -d: -f2)" calls',
}


@pytest.fixture
def job(tmp_path):
    """Runs the script, and returns its exit code, its errors, and the calls that it made."""
    for name, body in STAND_INS.items():
        (tmp_path / name).write_text(f'#!/bin/bash\necho {name} "$*" >>calls\n{body}\n')
        (tmp_path / name).chmod(0o755)
    path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])
    slurm = {"SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": "nodes", "SLURM_GPUS_ON_NODE": "8"}

    def run(*words, nodes=1, training=0, state="RUNNING", server=""):
        given = {"NODES": str(nodes), "TRAINING": str(training), "STATE": state, "SERVER": server}
        environment = os.environ | slurm | given | {"PATH": path, "PYTHONPATH": str(ROOT)}
        command = ["bash", ROOT / "configs/slurm.sh", *words]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        return done.returncode, done.stderr, (tmp_path / "calls").read_text()

    return run


def servers(calls):
    """Returns the node and the GPUs of the server at each port."""
    found = re.findall(
        r"nodelist=node(\d).*CUDA_VISIBLE_DEVICES=(\S+) .*--host=127.0.0.1 --port=(\d+)", calls
    )
    return {int(port): (int(node), gpus) for node, gpus, port in found}


@pytest.mark.parametrize(
    ("config", "nodes", "teacher", "ranks"),
    [
        ("one-node", 1, (1, "4,5,6,7"), 4),
        ("one-node", 2, (2, "4,5,6,7"), 8),
        ("one-node --teacher.devices 1", 1, (1, "7"), 7),
        ("one-node-grpo", 1, None, 8),
    ],
)
def test_the_teacher_takes_its_gpus_and_the_rest_of_the_first_node_trains(job, config, nodes, teacher, ranks):
    code, _, calls = job(*config.split(), nodes=nodes)
    assert (code, servers(calls).get(8000), "ssh" in calls) == (0, teacher, nodes > 1)
    assert re.search(rf"--ntasks={ranks} --nodelist=node1 --job-name=train .* sopo {config}\n", calls)
    assert f"ranks {ranks} {ranks}" in calls and "RANK=$SLURM_PROCID LOCAL_RANK=$SLURM_LOCALID" in calls


def test_the_papers_twenty_gpus_are_distinct_and_every_server_is_awaited(job):
    code, _, calls = job("paper", nodes=3)
    places = [(node, gpu) for node, gpus in servers(calls).values() for gpu in gpus.split(",")]
    assert (code, len(set(places)), {node for node, _ in places}) == (0, 12, {2, 3})
    assert len(re.findall(r"VLLM_SERVER_DEV_MODE=1 .*--logprobs-mode=processed_logprobs", calls)) == 8
    before_training = calls.partition("--ntasks=8 --nodelist=node1")[0]
    for port, (node, _) in servers(calls).items():
        assert f"127.0.0.1:{port}:127.0.0.1:{port} node{node}" in calls
        assert f":{port}/health" in before_training


@pytest.mark.parametrize(
    ("training", "state", "code", "requeues"),
    [("wait", "RUNNING", 130, True), (130, "COMPLETING", 130, False), (1, "RUNNING", 1, False)],
    ids=["signalled", "cancelled", "failed"],
)
def test_only_an_interrupted_job_is_requeued(job, training, state, code, requeues):
    found, _, calls = job("one-node-grpo", training=training, state=state)
    assert (found, "scontrol requeue 7" in calls) == (code, requeues)


@pytest.mark.parametrize("ended", [{"server": "false"}, {"training": 1}], ids=["loading", "training"])
def test_a_step_that_a_preemption_has_ended_is_no_failure(job, monkeypatch, ended):
    monkeypatch.setenv("PREEMPTED", "2027-01-04T10:00:00")
    code, _, calls = job("one-node", **ended)
    assert (code, "scontrol requeue 7" in calls) == (130, True)


def test_a_node_without_work_is_refused(job):
    code, errors, calls = job("one-node-grpo", nodes=2)
    assert (code, "lower --nodes" in errors, "job-name=train" in calls) == (1, True, False)


@pytest.mark.parametrize(
    ("words", "server", "cause"),
    [
        ("paper", "", "raise --nodes"),
        ("one-node", "false", "a server or a tunnel has ended"),
        ("one-node --train.stepz 1", "", "did you mean train.steps"),
    ],
)
def test_a_job_that_cannot_start_says_why(job, words, server, cause):
    code, errors, calls = job(*words.split(), server=server)
    assert (code, cause in errors, "job-name=train" in calls) == (1, True, False)
