"""Whole commands, small and large: help, loading, `predict` and the report."""

from itertools import product
from tempfile import mkdtemp
from typing import Any

from benchmarks import contenders, workloads
from benchmarks.evaluation import CHEAP_METRICS, SETTINGS
from benchmarks.measuring import command, measure_process
from benchmarks.options import Options
from benchmarks.tables import Table, figure, gigabytes, verdict
from seqknobs.cli.main import OTHERS, TRAINING
from seqknobs.files.writing import write_records

_HELP_SECONDS, _SEEDS = 4, 5


def commands(options: Options) -> None:
    note = "One run each, from the launch of Python, in the default precision."
    table = Table("Commands", note, ["Work", "Seconds", "Peak memory", "Target"])

    def row(label: str, device: str, *call: Any, limit: float | None = None) -> None:
        measured = measure_process(device, *call)
        met = verdict(f"under {limit} s", measured.seconds < limit) if limit else ""
        table.row(label, figure(measured.seconds), gigabytes(measured.memory), met)

    for words in ([], *([name] for name in TRAINING | OTHERS)):
        if options.wants(label := f"`{' '.join(['seqknobs', *words])} --help`"):
            row(label, "cpu", command, *words, "--help", limit=_HELP_SECONDS)
    for model in workloads.SIZES:
        if options.wants(label := f"Loading {model} with `Steerer.load`"):
            source = workloads.source(options, model)
            row(label, options.device, contenders.seqknobs, source, options.device, "float32", None, 1)
    available = len(workloads.splits(options).read("test"))
    for count in (1, min(available, 2 * options.contexts)):
        if options.wants(label := f"`predict` with BART-base and a bias, {count:,} of the contexts"):
            row(label, options.device, command, "predict", *_predict_flags(options, count))
    for count in (min(available, options.contexts), available):
        if options.wants(label := f"The report, by `evaluate --responses`: 3 settings × 5 seeds × {count:,} responses"):
            row(label, "cpu", command, "evaluate", *_report_flags(options, count))


def _predict_flags(options: Options, count: int) -> list[str]:
    model = {"pretrained": workloads.source(options, "BART-base"), "layout": contenders.LAYOUT}
    model |= {"knobs": "configs/knobs/knowledge.yaml", "decoding.max_new_tokens": str(options.tokens)}
    trainer = {"accelerator": options.device, "devices": 1, "default_root_dir": mkdtemp(dir=options.scratch)}
    data = {"root": options.data, "limit": count}
    groups: dict[str, dict[str, Any]] = {"model": model, "trainer": trainer, "data": data}
    return [f"--{group}.{name}={value}" for group, flags in groups.items() for name, value in flags.items()]


def _report_flags(options: Options, count: int) -> list[str]:
    """The responses are human ones, shifted by a place for each run."""
    examples, path = workloads.contexts(options, count), options.scratch / "responses.jsonl"
    records = (
        {"setting": setting, "seed": seed, "response": examples[(n + run) % count].target, **example.references()}
        for run, (setting, seed) in enumerate(product(SETTINGS, range(_SEEDS)))
        for n, example in enumerate(examples)
    )
    write_records(path, records)
    return [f"--responses={path}", CHEAP_METRICS, "--device=cpu", f"--out={mkdtemp(dir=options.scratch)}"]
