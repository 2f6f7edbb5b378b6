#!/bin/bash
# Trains under Slurm: sbatch [--nodes N] configs/slurm.sh CONFIG [--out DIR] [--section.key VALUE ...]
#
# The config's teacher and samplers take GPUs from the last node backwards, and what is left of the first
# node trains. Submit it from a shared folder, with SOPO's environment active. See docs/scaling.md.
#
#SBATCH --job-name=sopo
#SBATCH --nodes=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@600
#SBATCH --requeue
#SBATCH --open-mode=append

set -euo pipefail

start_seconds=3600 # The servers may take this long to load.
step=(srun --overlap --nodes=1 --cpu-bind=none --input=none)
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
free_gpus=()
for _ in "${nodes[@]}"; do free_gpus+=("$SLURM_GPUS_ON_NODE"); done
ports=()
helpers=() # The process ids of the servers' steps and of their tunnels.
stopping=""

fail() {
    echo "slurm.sh: $1" >&2
    exit 1
}

# Prints the port, the number of GPUs and the command of each server that the config expects on loopback.
list_servers() {
    python - "$@" <<'PYTHON'
import shlex
import sys
from urllib.parse import urlsplit

from sopo import SopoError
from sopo.cli.commands import parse
from sopo.config_files import load_config
from sopo.core.addresses import is_local

try:
    arguments = parse(["train", *sys.argv[1:]])
    config = load_config(arguments.config, arguments.overrides)
except SopoError as error:
    sys.exit(f"slurm.sh: {error}")


def show(url, gpus, variables, model, flags):
    port = urlsplit(url).port
    words = ["VLLM_USE_FLASHINFER_SAMPLER=0", *variables, "vllm", "serve", model, *flags]
    print(port, gpus, shlex.join([*words, "--host=127.0.0.1", f"--port={port}"]))


teacher = config.teacher
if config.has_teacher and teacher.backend == "openai" and is_local(teacher.base_url):
    size = f"--tensor-parallel-size={teacher.devices}" if teacher.devices else "--gpu-memory-utilization=0.25"
    show(teacher.base_url, teacher.devices, [], teacher.model, ["--max-model-len=32768", size])

variables = ["VLLM_SERVER_DEV_MODE=1"]
flags = [f"--max-model-len={config.rollout.max_episode_tokens}"]
flags += ["--logprobs-mode=processed_logprobs", "--enable-prompt-tokens-details"]
if config.lora.rank:
    variables += ["VLLM_ALLOW_RUNTIME_LORA_UPDATING=1"]
    flags += ["--enable-lora", f"--max-lora-rank={config.lora.rank}", f"--max-loras={config.sampler.max_lag + 1}"]
for url in filter(is_local, config.sampler.urls):
    show(url, 1, variables, config.student.model, flags)
PYTHON
}

# Starts a server on the last node with enough free GPUs. One with no GPU of its own shares the first.
serve() {
    local port=$1 gpus=$2 command=$3 node=0 devices=0
    if ((gpus)); then
        node=$((${#nodes[@]} - 1))
        while ((node > 0 && free_gpus[node] < gpus)); do node=$((node - 1)); done
        ((node > 0 || free_gpus[0] > gpus)) || fail "the servers leave no GPU for training; raise --nodes"
        free_gpus[node]=$((free_gpus[node] - gpus))
        devices=$(seq -s, "${free_gpus[node]}" $((free_gpus[node] + gpus - 1)))
    fi
    "${step[@]}" --ntasks=1 --nodelist="${nodes[node]}" --job-name="server-$port" \
        bash -c "exec env CUDA_VISIBLE_DEVICES=$devices $command" >>"slurm-$SLURM_JOB_ID-$port.log" 2>&1 &
    helpers+=($!)
    if ((node)); then # Any client can replace a sampler's weights, so no server listens beyond its own node.
        ssh -nN -o BatchMode=yes -o ExitOnForwardFailure=yes -o ControlPath=none \
            -L "127.0.0.1:$port:127.0.0.1:$port" "${nodes[node]}" >>"slurm-$SLURM_JOB_ID-$port.log" 2>&1 &
        helpers+=($!)
    fi
    ports+=("$port")
}

wait_for_server() {
    until curl --silent --fail --noproxy '*' --max-time 10 --output /dev/null "http://127.0.0.1:$1/health"; do
        [[ -z $stopping ]] || requeue
        for helper in "${helpers[@]}"; do
            if ! kill -0 "$helper" 2>/dev/null; then
                if is_preempted; then requeue; fi
                fail "a server or a tunnel has ended; see slurm-$SLURM_JOB_ID-*.log"
            fi
        done
        ((SECONDS < start_seconds)) || fail "nothing answers at port $1 after $start_seconds s"
        sleep 1 || true # A signal may end it.
    done
}

# Asks the ranks to save a checkpoint and stop. The servers stay up meanwhile.
stop_ranks() {
    local id
    id=$(squeue --steps --noheader --jobs="$SLURM_JOB_ID" --format='%j %i' | sed -n 's/^train //p')
    [[ -n $id ]] && scancel --signal=TERM "$id"
}

# Slurm begins a pre-emption by ending the job's steps, which would otherwise look like their failure.
is_preempted() {
    [[ $(squeue --noheader --jobs="$SLURM_JOB_ID" --Format=PreemptTime) == *[0-9]* ]]
}

# A job that is no longer running was cancelled, or Slurm has requeued it already.
requeue() {
    if [[ $(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%T) == RUNNING ]]; then
        scontrol requeue "$SLURM_JOB_ID"
    fi
    exit 130
}

trap 'stopping=yes' USR1 TERM
trap 'kill "${helpers[@]}" 2>/dev/null || true' EXIT

servers=$(list_servers "$@")
while read -r port gpus command; do
    [[ -z $port ]] || serve "$port" "$gpus" "$command"
done <<<"$servers"
if ((${#nodes[@]} > 1 && free_gpus[1] == SLURM_GPUS_ON_NODE)); then
    fail "only the first node trains, and no server needs the second; lower --nodes"
fi
for port in "${ports[@]}"; do wait_for_server "$port"; done
[[ -z $stopping ]] || requeue

# srun starts the ranks itself. The other launchers would kill them 30 seconds after a signal.
export MASTER_ADDR=127.0.0.1 MASTER_PORT=${MASTER_PORT:-29500} WORLD_SIZE=${free_gpus[0]} LOCAL_SIZE=${free_gpus[0]}
"${step[@]}" --ntasks="$WORLD_SIZE" --nodelist="${nodes[0]}" --job-name=train --kill-on-bad-exit=0 --wait=120 \
    bash -c 'RANK=$SLURM_PROCID LOCAL_RANK=$SLURM_LOCALID exec python -m sopo train "$@"' sopo "$@" &
training=$!
while kill -0 "$training" 2>/dev/null; do
    if [[ -n $stopping ]] && stop_ranks; then stopping=""; fi
    sleep 1 || true
done
status=0
wait "$training" || status=$?

# The ranks exit with 130 after saving, or with 143 if SIGTERM comes before training has begun.
if ((status == 130 || status == 143)); then requeue; fi
if ((status)) && is_preempted; then requeue; fi
exit "$status"
