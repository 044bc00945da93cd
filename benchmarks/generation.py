"""Generation beside transformers and CTranslate2."""

import sys
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import torch

from benchmarks import contenders, workloads
from benchmarks.agreement import check
from benchmarks.contenders import LAYOUT
from benchmarks.measuring import Failure, Measurement, measure
from benchmarks.options import Options
from benchmarks.tables import Comparison, figure

OURS, EAGER, COMPILED = "seqknobs", "transformers", "transformers, compiled"
CTRANSLATE2, INT8 = "CTranslate2", "CTranslate2, int8"
_UNEVEN_BATCHES = 2


@dataclass(frozen=True)
class Row:
    model: str
    decoding: str
    dtype: str
    batch_sizes: Sequence[int]
    """Each contender is shown at its best one."""
    target: float | None = None
    against: Sequence[str] = (EAGER, COMPILED, CTRANSLATE2)
    """The ratio is to the fastest of these."""
    layout: str = LAYOUT
    """`plain` has inputs of uneven length."""

    @property
    def label(self) -> str:
        size = "best batch size" if len(self.batch_sizes) > 1 else f"batch {self.batch_sizes[0]}"
        uneven = ", uneven inputs" * (self.layout == "plain")
        return f"{self.model}, {self.decoding}, {self.dtype}, {'one context' if size == 'batch 1' else size}{uneven}"

    def can_run(self, options: Options, name: str) -> bool:
        if self.dtype == "int8":
            return name in (OURS, INT8)
        # `generate` compiles nothing when it has beams, and would compile again for each length.
        return name != COMPILED or (options.compiled and "beam" not in self.decoding and self.layout != "plain")

    def contenders(self, options: Options) -> list[str]:
        """Ours, and then those that the ratio is to."""
        return [name for name in (OURS, *self.against) if self.can_run(options, name)]

    def tasks(self, options: Options, name: str) -> dict[Hashable, Callable[[], Measurement]]:
        """A contender's measurement at each batch size. Rows that share one have the same key for it."""
        keys = ((name, self.model, self.decoding, self.dtype, self.layout, size) for size in self.batch_sizes)
        return {key: _task(options, *key) for key in keys}


def gpu_rows(options: Options) -> list[Row]:
    batch, best = [options.contexts], sorted({options.contexts, *options.batch_sizes})
    at_its_best, eager = (EAGER, COMPILED), (EAGER,)
    # Beams are never faster at the smallest size, so a run that is short of time tries only the largest.
    beams = best[-1:] if options.profile else best
    return [
        Row("BART-base", "nucleus", "bfloat16", batch, 3, at_its_best),
        Row("BART-base", "nucleus", "bfloat16", best, 3, eager),
        Row("BART-base", "nucleus", "bfloat16", best, 2, at_its_best),
        *(
            Row(model, decoding, "bfloat16", beams, 10, eager)
            for model in ("BART-base", "T5-small")
            for decoding in ("beam sampling", "beam search")
        ),
        Row("mini", "beam sampling", "bfloat16", batch, 20, eager),
        Row("BART-base", "nucleus", "bfloat16", [1], 3, at_its_best),
    ]


def generation(options: Options) -> None:
    batch = [options.contexts]
    if options.gpu:
        rows = gpu_rows(options)
    else:
        targets = {"nucleus": 2, "beam sampling": 3}
        rows = [Row("BART-base", name, dtype, batch, targets[name]) for name in targets for dtype in options.dtypes]
    _compare(options, "The targets" if options.gpu else "Sampling", rows)


def search(options: Options) -> None:
    decodings = ("greedy", "beam search")
    rows = [Row("BART-base", name, dtype, [options.contexts]) for name in decodings for dtype in options.dtypes]
    _compare(options, "Greedy decoding and beam search", rows)


def small(options: Options) -> None:
    rows = [] if options.gpu else [Row("BART-base", "nucleus", "bfloat16", [1])]
    rows += [Row("T5-small", "nucleus", "bfloat16", [options.contexts])]
    rows += [Row("mini", "nucleus" if options.gpu else "beam sampling", "bfloat16", [options.contexts])]
    _compare(options, "Small jobs and models", rows)


def int8(options: Options) -> None:
    rows = [
        Row(model, decoding, "int8", [options.contexts], target, (INT8,))
        for model, target in (("BART-base", 1.25), ("T5-small", 1))
        for decoding in ("greedy", "beam search")
    ]
    _compare(options, "In int8", rows)


def uneven(options: Options) -> None:
    sizes = sorted({-(-options.contexts // 4), options.contexts})
    rows = []
    for decoding in ("greedy", "beam search"):
        rows += [Row("T5-small", decoding, dtype, sizes, layout="plain") for dtype in options.dtypes]
        rows += [Row("T5-small", decoding, "int8", sizes, 1, (INT8,), "plain")] * (not options.gpu)
    _compare(options, f"{_UNEVEN_BATCHES * options.contexts} inputs of uneven length, sorted by every contender", rows)


def _compare(options: Options, title: str, rows: list[Row]) -> None:
    rows = [row for row in rows if options.wants(row.label)]
    for row in rows:
        check(options, row.model, with_ctranslate2=True, layout=row.layout)
    peers = [EAGER, *[COMPILED] * options.compiled, CTRANSLATE2, INT8]
    note = (
        f"Responses a second, of exactly {options.tokens} tokens. We go from text to text with a bias and a code on; "
        "the peers go from tokens to tokens, unsteered. Nuclei are exact, and beams are 4. "
    )
    note += "Compiled means a static cache and `torch.compile`." if options.compiled else "No peer is compiled."
    table = Comparison(title, note, peers, lambda seconds: 1 / seconds)
    for row in rows:
        if isinstance(ours := _at_its_best(options, row, OURS), str):
            table.row(row.label, ours)
            continue
        measured = {name: _at_its_best(options, row, name) for name in peers if row.can_run(options, name)}
        table.compare(row.label, ours, measured, row.contenders(options)[1:], row.target)


def _at_its_best(options: Options, row: Row, name: str) -> Measurement | str:
    if name in (CTRANSLATE2, INT8) and not workloads.converted(options, row.model):
        return "not installed"
    dtype = "int8" if name == INT8 else row.dtype
    if name == CTRANSLATE2:
        from ctranslate2 import get_cuda_device_count, get_supported_compute_types

        if options.gpu and not get_cuda_device_count():
            return "finds no GPU"
        dtype = dtype if dtype in get_supported_compute_types(options.device) else "float32"
    tasks = replace(row, dtype=dtype).tasks(options, name).values()
    results = {size: _measured(name, task) for size, task in zip(row.batch_sizes, tasks, strict=True)}
    finished = {size: result for size, result in results.items() if isinstance(result, Measurement)}
    if not finished:
        return results[row.batch_sizes[0]]
    size, best = min(finished.items(), key=lambda entry: entry[1].seconds)
    remarks = [dtype] * (name == CTRANSLATE2) + [f"batch {size:,}"] * (len(results) > 1)
    remarks += [f"batch {size:,} {result}" for size, result in results.items() if size not in finished]
    remarks += [f"first call {figure(best.first_call)} s"] * (name == COMPILED)
    return replace(best, remark=", ".join(remarks))


@cache
def _task(
    options: Options, name: str, model: str, decoding: str, dtype: str, layout: str, size: int
) -> Callable[[], Measurement]:
    source, device = workloads.source(options, model), options.device
    start: Callable[[], Any]
    if name == OURS:
        start = partial(contenders.seqknobs, source, device, dtype, workloads.bias_and_code(options), size, layout)
    elif name in (EAGER, COMPILED):
        start = partial(contenders.transformers, source, device, dtype, name == COMPILED)
    else:
        converted = str(workloads.converted(options, model))
        start = partial(contenders.ctranslate2, converted, device, dtype, torch.get_num_threads())
    count = _UNEVEN_BATCHES * options.contexts if layout == "plain" else size
    job = replace(workloads.job(options, model, decoding, count, layout), batch_size=size)
    return partial(measure, start, job, count, device, options.seconds, profile=options.profile and name == OURS)


@cache
def _measured(name: str, task: Callable[[], Measurement]) -> Measurement | str:
    try:
        return task()
    except Failure as failure:
        if "out of memory" in str(failure):
            return "out of memory"
        if name == OURS:
            raise
        print(f"{name} failed: {failure}", file=sys.stderr)
        return "failed"
