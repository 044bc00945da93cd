"""The `evaluate` command beside a script that calls transformers' `generate` for each setting and seed."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import mkdtemp

import torch

from benchmarks import contenders, workloads
from benchmarks.agreement import check
from benchmarks.contenders import LAYOUT, Job
from benchmarks.measuring import command, measure
from benchmarks.options import Options
from benchmarks.tables import Comparison
from seqknobs.files.reading import read_records
from seqknobs.files.writing import write_records
from seqknobs.text.vocabulary import Vocabulary

_MODEL, _PEER, _SEEDS = "BART-base", "transformers", 5
_CODE = {"phrases": "training_questions", "sample": 10, "bias": 5}
SETTINGS = {"plain": {}, "bias": {"bias": {"knowledge": 5}}, "both": {"bias": {"knowledge": 5}, "code": _CODE}}
CHEAP_METRICS = "--metrics=[question_rate, length, repetition_rate]"


@dataclass(frozen=True)
class Task:
    job: Job
    seeds: list[int]


def evaluate(options: Options) -> None:
    check(options, _MODEL)
    count, source = options.contexts if options.gpu else -(-options.contexts // 2), workloads.source(options, _MODEL)
    count = min(count, len(workloads.splits(options).read("test")))
    work = Task(workloads.job(options, _MODEL, "nucleus", count), list(range(_SEEDS)))
    warm_up = Task(workloads.job(options, _MODEL, "nucleus", 1), [0])
    note = (
        f"Seconds for {len(SETTINGS)} settings × {_SEEDS} seeds of nucleus sampling, exactly {options.tokens} tokens. "
        f"The peer makes {len(SETTINGS) * _SEEDS} unsteered calls of `generate`, and hands the responses to "
        "`evaluate --responses`. So both count loading the model, three cheap metrics and the report. Neither counts "
        "imports, which a first call on one context has done. Only we read and tokenize the data."
    )
    table, vocabulary = (
        Comparison("Evaluation", note, [_PEER], float),
        workloads.spec_of(options, _MODEL).vocabulary,
    )
    for dtype in options.dtypes:
        if options.wants(label := f"{_MODEL}, {dtype}, {count} contexts"):
            calls = (
                partial(_ours, options, source, dtype),
                partial(_theirs, options, source, dtype, vocabulary.describe()),
            )
            ours, peer = (measure(partial(_given, call), work, 1, options.device, warm_up=warm_up) for call in calls)
            if ours.output != peer.output:
                raise SystemExit(f"We evaluated {ours.output} responses, and the peer {peer.output}.")
            table.compare(label, ours, {_PEER: peer}, [_PEER], None if options.gpu else 3)


def _given(call: Callable[[Task], int]) -> Callable[[Task], int]:
    return call


def _ours(options: Options, source: str, dtype: str, task: Task) -> int:
    flags = {"model": source, "layout": LAYOUT, "dtype": dtype, "data": options.data, "limit": len(task.job.examples)}
    flags |= {"seeds": task.seeds, "settings": json.dumps(SETTINGS), "decoding": json.dumps(asdict(task.job.decoding))}
    return _evaluated(options, *(f"--{name}={value}" for name, value in flags.items()))


def _theirs(options: Options, source: str, dtype: str, vocabulary: dict, task: Task) -> int:
    generate, decode = contenders.transformers(source, options.device, dtype), Vocabulary(**vocabulary).decode
    records = []
    for setting, seed in product(SETTINGS, task.seeds):
        torch.manual_seed(seed)
        records += [{"setting": setting, "seed": seed, "response": text} for text in decode(generate(task.job))]
    write_records(path := options.scratch / "their responses.jsonl", records)
    return _evaluated(options, f"--responses={path}")


def _evaluated(options: Options, *flags: str) -> int:
    """The number of responses."""
    out = mkdtemp(dir=options.scratch)
    command("evaluate", *flags, CHEAP_METRICS, f"--device={options.device}", f"--out={out}")
    return len(list(read_records(Path(out, "responses.jsonl"))))
