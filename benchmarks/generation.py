"""Generation beside transformers and CTranslate2."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import torch

from benchmarks import contenders, workloads
from benchmarks.agreement import check
from benchmarks.measuring import Failure, Measurement, measure
from benchmarks.options import Options
from benchmarks.tables import Comparison, figure

OURS, EAGER, COMPILED = "seqknobs", "transformers", "transformers, compiled"
CTRANSLATE2, INT8 = "CTranslate2", "CTranslate2, int8"


@dataclass(frozen=True)
class Row:
    model: str
    decoding: str
    dtype: str
    batch_sizes: Sequence[int]
    """Each contender is shown at its best one."""
    target: float | None = None

    @property
    def label(self) -> str:
        size = "best batch size" if len(self.batch_sizes) > 1 else f"batch {self.batch_sizes[0]}"
        return f"{self.model}, {self.decoding}, {self.dtype}, {'one context' if size == 'batch 1' else size}"


def generation(options: Options) -> None:
    batch, best = [options.contexts], sorted({options.contexts, *options.batch_sizes})
    if options.gpu:
        rows = [
            Row("mini", "beam sampling", "bfloat16", batch, 8),
            *(Row(model, "beam sampling", "bfloat16", best, 4) for model in ("mini", "BART-base", "T5-small")),
            *(Row("BART-base", "nucleus", "bfloat16", sizes, 2) for sizes in (batch, best)),
            Row("BART-base", "nucleus", "bfloat16", [1], 3),
        ]
    else:
        targets = {"nucleus": 2, "beam sampling": 3}
        rows = [Row("BART-base", name, dtype, batch, targets[name]) for name in targets for dtype in options.dtypes]
    _compare(options, "Sampling", rows)


def search(options: Options) -> None:
    decodings = ("greedy", "beam search")
    rows = [Row("BART-base", name, dtype, [options.contexts]) for name in decodings for dtype in options.dtypes]
    _compare(options, "Greedy decoding and beam search", rows)


def small(options: Options) -> None:
    rows = [] if options.gpu else [Row("BART-base", "nucleus", "bfloat16", [1])]
    rows += [Row("T5-small", "nucleus", "bfloat16", [options.contexts])]
    rows += [Row("mini", "nucleus" if options.gpu else "beam sampling", "bfloat16", [options.contexts])]
    _compare(options, "Small jobs and models", rows)


def _compare(options: Options, title: str, rows: list[Row]) -> None:
    rows = [row for row in rows if options.wants(row.label)]
    for row in rows:
        check(options, row.model, with_ctranslate2=True)
    peers = [EAGER, *[COMPILED] * options.compiled, CTRANSLATE2, INT8]
    note = (
        f"Responses a second, of exactly {options.tokens} tokens. We go from text to text with a bias and a code on; "
        "the peers go from tokens to tokens, unsteered. Nuclei are exact, and beams are 4. "
    )
    note += "Compiled means a static cache and `torch.compile`." if options.compiled else "No peer is compiled."
    table = Comparison(title, note, peers, lambda seconds: 1 / seconds)
    for row in rows:
        # `generate` compiles nothing when it has beams.
        taking_part = [name for name in peers if name != COMPILED or "beam" not in row.decoding]
        if isinstance(ours := _at_its_best(options, row, OURS), str):
            table.row(row.label, ours)
            continue
        measured = {name: _at_its_best(options, row, name) for name in taking_part}
        against = [name for name in taking_part if name in (EAGER, COMPILED) or (name != INT8 and not options.gpu)]
        table.compare(row.label, ours, measured, against, row.target)


def _at_its_best(options: Options, row: Row, name: str) -> Measurement | str:
    if name in (CTRANSLATE2, INT8) and not workloads.converted(options, row.model):
        return "not installed"
    dtype = "int8" if name == INT8 else row.dtype
    if name == CTRANSLATE2:
        from ctranslate2 import get_cuda_device_count, get_supported_compute_types

        if options.gpu and not get_cuda_device_count():
            return "finds no GPU"
        dtype = dtype if dtype in get_supported_compute_types(options.device) else "float32"
    results = {size: _measured(options, name, row.model, row.decoding, dtype, size) for size in row.batch_sizes}
    finished = {size: result for size, result in results.items() if isinstance(result, Measurement)}
    if not finished:
        return results[row.batch_sizes[0]]
    size, best = min(finished.items(), key=lambda entry: entry[1].seconds)
    remarks = [dtype] * (name == CTRANSLATE2) + [f"batch {size:,}"] * (len(results) > 1)
    remarks += [f"batch {size:,} {result}" for size, result in results.items() if size not in finished]
    remarks += [f"first call {figure(best.first_call)} s"] * (name == COMPILED)
    return replace(best, remark=", ".join(remarks))


@cache
def _measured(options: Options, name: str, model: str, decoding: str, dtype: str, size: int) -> Measurement | str:
    source, device = workloads.source(options, model), options.device
    start: Callable[[], Any]
    if name == OURS:
        start = partial(contenders.seqknobs, source, device, dtype, workloads.bias_and_code(options), size)
    elif name in (EAGER, COMPILED):
        start = partial(contenders.transformers, source, device, dtype, name == COMPILED)
    else:
        converted = str(workloads.converted(options, model))
        start = partial(contenders.ctranslate2, converted, device, dtype, torch.get_num_threads())
    try:
        return measure(start, workloads.job(options, model, decoding, size), size, device, options.seconds)
    except Failure as failure:
        if "out of memory" in str(failure):
            return "out of memory"
        if name == OURS:
            raise
        print(f"{name} failed: {failure}", file=sys.stderr)
        return "failed"
