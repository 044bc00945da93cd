"""Our generation against itself: what each knob costs, and how the cost grows with the contexts."""

from dataclasses import replace
from functools import partial

from benchmarks import contenders, workloads
from benchmarks.agreement import check
from benchmarks.measuring import Measurement, measure
from benchmarks.options import Options
from benchmarks.tables import Table, figure, gigabytes, verdict
from seqknobs import Knobs, Mix

_MODEL, _DTYPE = "BART-base", "bfloat16"
_COLUMNS = ["Seconds", "Peak memory", "Ratio of times", "Target"]


def knobs(options: Options) -> None:
    check(options, _MODEL)
    steered = workloads.bias_and_code(options)
    settings = {
        "Bias and code": (steered, 1.1),
        "Mixing with a second decoder": (Knobs(mix=Mix(workloads.source(options, _MODEL))), 2),
        "Guidance, on bias and code": (replace(steered, guidance=1.0), 2),
    }
    table = Table("The cost of the knobs", _note(options), ["Knobs", *_COLUMNS])
    plain = _generate(options, Knobs(), options.contexts)
    table.row("None", *_cells(plain), "", "")
    for label, (setting, limit) in settings.items():
        if options.wants(label):
            measured = _generate(options, setting, options.contexts)
            table.row(label, *_cells(measured), *_ratio(measured, plain, limit))


def scaling(options: Options) -> None:
    check(options, _MODEL)
    steered, count = workloads.bias_and_code(options), options.contexts
    table = Table("Ten times the contexts", _note(options), ["Contexts", *_COLUMNS, "Ratio of memory"])
    few = _generate(options, steered, count)
    table.row(f"{count:,}", *_cells(few), "", "", "")
    many = _generate(options, steered, 10 * count)
    growth = f"{many.memory / few.memory:.2f}×"
    memory = verdict(growth, round(many.memory / few.memory, 2) <= 1) if options.gpu else growth
    table.row(f"{10 * count:,}", *_cells(many), *_ratio(many, few, 11), memory)


def _generate(options: Options, setting: Knobs, count: int) -> Measurement:
    source, job = workloads.source(options, _MODEL), partial(workloads.job, options, _MODEL, "nucleus")
    start = partial(contenders.seqknobs, source, options.device, _DTYPE, setting, options.contexts)
    return measure(start, job(count), 1, options.device, 2 * options.seconds, warm_up=job(options.contexts))


def _note(options: Options) -> str:
    return f"{_MODEL}, nucleus, {_DTYPE}, batches of {options.contexts} contexts, exactly {options.tokens} tokens."


def _cells(measured: Measurement) -> list[str]:
    return [figure(measured.seconds), gigabytes(measured.memory)]


def _ratio(measured: Measurement, base: Measurement, limit: float) -> list[str]:
    ratio = measured.seconds / base.seconds
    return [f"{ratio:.2f}×", verdict(f"at most {limit:g}×", ratio <= limit)]
