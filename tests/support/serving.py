"""The real vLLM on a CPU: its settings, and `vllm serve` on loopback."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from tests.support.runs import ROOT, free_port

ENVIRONMENT = {
    "VLLM_TARGET_DEVICE": "cpu",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "TORCHDYNAMO_DISABLE": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
}
ENGINE = {
    "worker_cls": "tests.support.vllm_on_cpu.Worker",
    "enforce_eager": True,
    "compilation_config": {"custom_ops": ["none"]},
    "enable_chunked_prefill": False,  # on a CPU it crashes on a request with a seed
}
IN_PROCESS = {"sampler.backend": "vllm", "sampler.vllm_args": json.dumps(ENGINE), "sampler.cache_gb": 0.05}
_CPU_FLAGS = [
    *("--dtype=float32", f"--kv-cache-memory-bytes={1 << 28}", "--distributed-executor-backend=uni"),
    *("--enforce-eager", "--no-enable-chunked-prefill", f"--worker-cls={ENGINE['worker_cls']}"),
    f"--compilation-config={json.dumps(ENGINE['compilation_config'])}",
]


def on_servers(servers):
    return {"sampler.backend": "vllm-server", "sampler.urls": ",".join(server.url for server in servers)}


class Server:
    def __init__(self, model, log, *flags, on_cpu=True):
        self.model, self.log, self.port = str(model), log, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.flags = [*flags, *_CPU_FLAGS] if on_cpu else flags
        self.environment = {
            k: v for k, v in os.environ.items() if k not in (*ENVIRONMENT, "RANK", "LOCAL_RANK")
        }
        self.environment |= ENVIRONMENT | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"} if on_cpu else {}
        self.environment |= {"VLLM_SERVER_DEV_MODE": "1", "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1"}
        self.environment |= {"VLLM_NO_USAGE_STATS": "1", "VLLM_LOGGING_LEVEL": "INFO"}
        self.start()

    def start(self):
        command = [Path(sys.executable).with_name("vllm"), "serve", self.model, "--host=127.0.0.1"]
        command += [f"--port={self.port}", *self.flags]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                command, env=self.environment, stdout=log, stderr=log, start_new_session=True
            )

    def ready(self):
        while self.process.poll() is None:
            with suppress(OSError):
                self.get("/health")
                return self
            time.sleep(0.5)
        raise AssertionError(self.log.read_text()[-5000:])

    def get(self, route):
        with build_opener(ProxyHandler({})).open(self.url + route, timeout=60) as reply:
            return reply.read().decode()

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
