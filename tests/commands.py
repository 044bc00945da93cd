"""The commands, run in this process."""

import torch

from seqknobs import storage
from seqknobs_lab.main import run


def command(name, *arguments, root):
    quiet = ["--trainer.enable_progress_bar=false", "--trainer.accelerator=cpu"]
    return run([name, *quiet, *arguments, f"--trainer.default_root_dir={root}"])


def fit(root, model, data, *options):
    source = [f"--model.pretrained={model}"] if model else []
    configs = [option for option in options if option.startswith("--config")]
    small = ["--data.batch_size=4", "--trainer.max_steps=3", "--model.learning_rate=1e-3"]
    rest = [option for option in options if option not in configs]
    command("fit", *configs, *source, f"--data.root={data}", *small, *rest, root=root)
    return run_of(root)


def evaluate(out, *options):
    return run(["evaluate", *map(str, options), f"--out={out}", "--device=cpu"])


def run_of(root, version=0):
    return root / "lightning_logs" / f"version_{version}"


def weights_of(run):
    return storage.load(run / "checkpoints/last.ckpt").model.state_dict()


def assert_same_weights(first, second, atol=2e-5):
    torch.testing.assert_close(weights_of(first), weights_of(second), atol=atol, rtol=0)


def pretrain(root, *options):
    small = ["--model.mini={layers: 1, width: 16, feed_forward: 32, vocabulary: 400}", "--model.warmup_steps=2"]
    small += [
        "--model.learning_rate=3e-3",
        "--data.block_tokens=32",
        "--data.valid_blocks=8",
        "--trainer.val_check_interval=99",
    ]
    return fit(root, None, "sample/books", "--config=configs/pretrain/mini.yaml", *small, *options)
