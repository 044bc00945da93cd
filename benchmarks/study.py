"""How long Kew & Sennrich's study would take without its public models, by `study --dry_run true`.

It needs no network. The dialogues are made up, as many as Topical-Chat has, and the judges have random weights.
"""

import json
import os
import random
from pathlib import Path
from typing import Any

import yaml

from benchmarks import workloads
from benchmarks.measuring import isolated
from benchmarks.options import Options
from benchmarks.tables import Table, verdict
from benchmarks.turns import take_turn
from seqknobs.files.shipped import ROOT
from seqknobs.files.writing import write_records
from seqknobs.generation import graph_cache
from seqknobs.metrics import metric
from seqknobs.study.forecast import Forecast, duration

LABEL = "kew2023.yaml without its public models"
_CONFIG = ROOT / "configs/study/kew2023.yaml"
_CONVERSATIONS, _TURNS = {"train": 8628, "valid": 539, "test": 539}, 22
_HOURS = 2
_TINY = [
    *("--mini={layers: 1, width: 8, feed_forward: 8, vocabulary: 300}", "--seeds=[0]", "--side_by_side=30"),
    *("--pretrain={steps: 20, batch_size: 2, block_tokens: 32, valid_blocks: 4}", "--evaluate.limit=2"),
    "--finetune={epochs: 1, limit: 8, batch_size: 2}",
]


def study(options: Options) -> None:
    show(options, projection(options))


def projection(options: Options) -> Forecast:
    return isolated(_project, options, workloads.source(options, "mini"))


def show(options: Options, found: Forecast | str) -> None:
    note = (
        "**Projected** from a few seconds of each stage, on as many made-up dialogues as Topical-Chat has. The judges "
        "have their published sizes and random weights. METEOR, compiling and preparing the corpus are left out."
    )
    stages = {"pretrain": "Pre-training", "finetune": "Fine-tuning", "probe": "The probe", "evaluate": "Evaluation"}
    table = Table("The study", note, ["Work", *stages.values(), "In all", "Target"])
    if isinstance(found, str):
        table.row(LABEL, found)
        return
    met = verdict(f"at most {_HOURS} h", found.wait <= _HOURS * 3600) if options.gpu else ""
    table.row(LABEL, *(duration(found.seconds[stage]) for stage in stages), duration(found.wait), met)


def _project(options: Options, mini: str) -> Forecast:
    from seqknobs.cli.main import run

    config, books = yaml.safe_load(_CONFIG.read_text()), options.books.resolve()
    conditions = {name: given for name, given in config["conditions"].items() if "pretrained" not in given}
    metrics = [name for name in config["evaluate"]["metrics"] if "meteor" not in name]  # It downloads WordNet.
    _write_dialogues(options, folder := options.scratch / "study")
    # transformers takes a folder before a hub model of the same name.
    os.chdir(folder)
    _write_judges(mini, options.tiny)
    flags = [f"--config={_CONFIG}", f"--conditions={json.dumps(conditions)}", f"--evaluate.metrics={metrics}"]
    flags += [f"--corpus={books}", "--pretrain.held_out=0.2", f"--data={folder}", f"--accelerator={options.device}"]
    flags = ["study", *flags, *_TINY * options.tiny, "--out=out", "--dry_run=true"]
    if options.gpu:
        graph_cache.COMPILE_FROM_STEPS = 0  # as it is for all but the start of the study
        run([*flags, "--finetune.limit=2000", "--finetune.epochs=900", "--evaluate.limit=500"])  # to compile
    take_turn()
    return run(flags)


def _write_dialogues(options: Options, folder: Path) -> None:
    examples, draw = workloads.splits(options).read("train"), random.Random(0)
    for split, count in _CONVERSATIONS.items():
        drawn = (draw.choices(examples, k=_TURNS) for _ in range(2 if options.tiny else count))
        records = ({"dialogue": [e.target for e in turns], "knowledge": turns[0].knowledge} for turns in drawn)
        write_records(folder / f"{split}.jsonl", records)


def _write_judges(mini: str, tiny: bool) -> None:
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

    sentiment: dict[str, Any] = {"model_type": "distilbert", "id2label": {0: "NEGATIVE", 1: "POSITIVE"}}
    fluency: dict[str, Any] = {"model_type": "gpt2", "n_layer": 6}
    if tiny:
        sentiment |= {"dim": 12, "hidden_dim": 12, "n_layers": 1}
        fluency |= {"n_embd": 12, "n_layer": 1}
    judges = {"positive_rate": (AutoModelForSequenceClassification, sentiment), "ppl": (AutoModelForCausalLM, fluency)}
    for name, (kind, config) in judges.items():
        folder = vars(metric(name))["model"]
        kind.from_config(AutoConfig.for_model(**config)).save_pretrained(folder)
        AutoTokenizer.from_pretrained(mini).save_pretrained(folder)
