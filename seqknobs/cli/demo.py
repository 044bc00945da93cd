"""`seqknobs demo`: training, steering and evaluation in a few minutes, on the bundled sample."""

import gc
from dataclasses import dataclass

from seqknobs.cli import evaluate
from seqknobs.cli.arguments import parse
from seqknobs.cli.side_by_side import side_by_side
from seqknobs.cli.training import train
from seqknobs.evaluation.results import Run
from seqknobs.files.shipped import ROOT
from seqknobs.lightning_modules.folders import run_folder

_CONTEXTS = 4
_SHOWN = {"plain": "unsteered", "knowledge bias": "toward the knowledge", "C+A+B (Hazarika)": "toward questions"}


@dataclass
class Demo:
    """Fine-tunes briefly on the bundled sample, probes, evaluates each knob, and prints responses side by side.

    Args:
        out: The folder for the run.
        model: The model to start from.
        steps: Optimizer steps of fine-tuning.
    """

    out: str = "runs/demo"
    model: str = "facebook/bart-base"
    steps: int = 50


def main(arguments: list[str]) -> None:
    demo, sample = parse(Demo, "demo", arguments), ROOT / "sample"
    options = {
        "config": ROOT / "configs/finetune/bart_base.yaml",
        "model.pretrained": demo.model,
        "data.root": sample,
        "data.batch_size": 6,
        "trainer.max_steps": demo.steps,
        "trainer.devices": 1,
        "trainer.enable_checkpointing": "false",  # 2 GB that a demo has no use for
        "trainer.default_root_dir": demo.out,
        "probe.share": 0.5,
        "probe.growth": 8,
    }
    run = run_folder(train(["fit", *(f"--{name}={value}" for name, value in options.items())]).trainer)
    gc.collect()
    places = [f"--model={run / 'export'}", f"--data={sample}", f"--out={run / 'evaluation'}"]
    config = ROOT / "configs/evaluate/knobs.yaml"
    results = evaluate.main([f"--config={config}", *places, "--limit=16", "--seeds=[0,1]"])
    print(_samples([run for run in results.runs if run.seed == 0 and run.setting in _SHOWN]))
    print(f"Report: {(run / 'evaluation/report.html').resolve()}\nCurves: tensorboard --logdir {run}")


def _samples(runs: list[Run]) -> str:
    shown = list(enumerate(runs[0].examples))[:: len(runs[0].examples) // _CONTEXTS]
    return "".join(
        f"\n{side_by_side(example, {_SHOWN[run.setting]: [run.responses[n]] for run in runs})}\n"
        for n, example in shown
    )
