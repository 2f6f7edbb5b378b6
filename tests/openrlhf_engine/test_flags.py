from sopo.config_files import load_config
from sopo.training.openrlhf.flags import flags
from sopo.training.run.folder import RunFolder


def test_every_setting_that_it_cannot_express_is_refused_by_name(train):
    settings = {"train.method": "capo", "lora.rank": 4, "reward.scaling": "after", "train.refill_rounds": 1}
    settings |= {"student.answer": "verdicts", "reward.function": "additive", "reward.advantage": "turn"}
    settings |= {"reward.rescue": 0.1, "learner.frozen_layers": 1, "learner.zero_stage": 3}
    code, errors, run = train(engine="openrlhf", **settings)
    assert (code, run.exists()) == (2, False)
    assert all(f"{name} = " in errors for name in [*settings, "eval.every"])


def test_a_batch_that_the_ranks_cannot_share_is_refused(train):
    code, errors, _ = train(engine="openrlhf", eval__every=0, openrlhf__gpus_per_node=3)
    assert (code, "is 16" in errors, "3 ranks" in errors) == (2, True, True)


def test_a_run_cannot_change_its_engine(train):
    _, _, run = train(eval__every=0, train__steps=1)
    code, errors, _ = train(eval__every=0, engine="openrlhf")
    assert (code, "the engine changed" in errors) == (2, True)
    assert RunFolder(run).read_rollouts(1)


def test_the_flags_follow_the_config(tmp_path):
    config = load_config("one-node", {"loss.kl": 0.1, "openrlhf.nodes": 2, "openrlhf.flags": "--a 'b c'"})
    words = flags(config, "m", tmp_path)
    line = " ".join(words)
    for part in (
        "--train.batch_size 512",
        "level token --algo.advantage.is_correction_threshold 0.0 5.0",
        "--vllm.num_engines 16",
        "--algo.kl.use_loss --",
    ):
        assert part in line
    assert words[-2:] == ["--a", "b c"] and "--ds.adam_offload" not in words


def test_the_sampler_mask_is_its_sequence_mask(tmp_path):
    line = " ".join(flags(load_config("one-node", {"loss.sequence_mask": "sampler"}), "m", tmp_path))
    assert "level seq --algo.advantage.is_correction_threshold 0.97 1.1" in line
