"""With this folder on PYTHONPATH, every process of a test's Ray cluster imports OpenRLHF as if for a CPU.

Its CUDA calls are edited out as each module compiles. Its trainer, actors and data flow stay its own.
"""

import ast
import json
import os
import sys
from importlib.machinery import PathFinder, SourceFileLoader
from types import ModuleType

_ADDITIONS = {  # to the dictionary displays that hold these keys
    "betas": {"torch_adam": True},  # DeepSpeed's own Adam needs a compiler
    "enable_sleep_mode": {
        "worker_cls": "tests.support.vllm_on_cpu.Worker",
        "compilation_config": {"custom_ops": ["none"]},
        "kv_cache_memory_bytes": 1 << 26,
    },
}


class _WithoutCuda(ast.NodeTransformer):
    def visit_Call(self, node):
        name = ast.unparse(node.func)
        if name.startswith("torch.cuda.") and name != "torch.cuda.is_available":
            return ast.Constant("cpu")
        return self.generic_visit(node)

    def visit_Constant(self, node):
        return ast.Constant("cpu") if node.value == "cuda" else node

    def visit_JoinedStr(self, node):
        return ast.Constant("cpu") if ast.unparse(node)[2:].startswith("cuda:") else node

    def visit_Dict(self, node):
        for key in [key.value for key in node.keys if isinstance(key, ast.Constant)]:
            if key in _ADDITIONS:
                node.keys.append(None)
                node.values.append(ast.parse(repr(_ADDITIONS[key]), mode="eval").body)
        return self.generic_visit(node)


class _StoreBroadcast:
    """Stands in for the NCCL group over which the weights reach vLLM."""

    def __init__(self, host, port, rank, size, _device):
        from vllm.distributed.utils import StatelessProcessGroup

        self.group = StatelessProcessGroup.create(host, port, rank, size)

    def broadcast(self, tensor, src, stream):
        tensor.copy_(self.group.broadcast_obj(tensor.clone() if self.group.rank == src else None, src))


def _record_what_is_trained(maker):
    compute = maker.compute_advantages_and_returns

    def recording(self, experiences):
        experiences = compute(self, experiences)
        fields = (
            "sequences",
            "action_mask",
            "rewards",
            "advantages",
            "rollout_log_probs",
            "action_log_probs",
        )
        rows = [
            {"id": e.prompts[0]} | {name: getattr(e, name)[0].tolist() for name in fields}
            for e in experiences
        ]
        with open(os.environ["SOPO_TEST_RECEIVED"], "a") as file:  # noqa: PTH123
            file.write(json.dumps(rows) + "\n")
        return experiences

    maker.compute_advantages_and_returns = recording


class _Loader(SourceFileLoader):
    def get_code(self, name):
        tree = _WithoutCuda().visit(ast.parse(self.get_source(name)))
        return compile(ast.fix_missing_locations(tree), self.path, "exec")

    def exec_module(self, module):
        super().exec_module(module)
        if self.name == "openrlhf.utils.distributed_util":
            module.stateless_init_process_group = _StoreBroadcast
        if self.name == "openrlhf.trainer.ppo_utils.experience_maker":
            _record_what_is_trained(module.RemoteExperienceMaker)
        if self.name == "openrlhf.utils.deepspeed.deepspeed":
            module.deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False


class _Finder:
    def find_spec(self, name, path=None, target=None):
        if not name.startswith("openrlhf.") or not (spec := PathFinder.find_spec(name, path)):
            return None
        spec.loader = _Loader(name, spec.origin)
        return spec


sys.meta_path.insert(0, _Finder())
# OpenRLHF imports these names even when it never calls them.
for _name, _members in {
    "flash_attn.bert_padding": ("index_first_axis", "pad_input", "rearrange", "unpad_input"),
    "flash_attn.utils.distributed": ("all_gather",),
}.items():
    sys.modules[_name] = ModuleType(_name)
    vars(sys.modules[_name]).update(dict.fromkeys(_members))
