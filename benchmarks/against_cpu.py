"""Each path of a device against the CPU, in float32. A check returns what it found, or raises."""

import math
from collections.abc import Callable
from functools import partial

import torch

from benchmarks import fitting, training, workloads
from benchmarks.contenders import Job
from benchmarks.measuring import isolated
from benchmarks.options import Options
from seqknobs import Knobs, Steerer
from seqknobs.generation import graph_cache

_CONTEXTS, _STEPS = 6, 6
_BFLOAT16_NATS = 0.2


def checks(options: Options) -> dict[str, Callable[[], str]]:
    """Each runs in a process of its own."""
    found: dict[str, Callable[[], str]] = {}
    for model, layout in (("BART-base", "kew2023"), ("T5-small", "plain"), ("mini", "kew2023")):
        jobs = {name: workloads.job(options, model, name, _CONTEXTS, layout) for name in workloads.DECODINGS}
        arguments = workloads.source(options, model), layout, options.device, workloads.bias_and_code(options), jobs
        label = f"{model}, {layout}: decoding and scores" + ", compiled" * (compiled := model == "mini")
        found[label] = partial(isolated, _generation, *arguments, compiled)
    mini = training.flags(options, "mini")
    runs = {
        "mini pre-training": mini,
        "mini pre-training, three models": [*mini, training.members(3)],
        "mini pre-training under DDP": [*mini, "--trainer.strategy=ddp"],
        "BART-base fine-tuning": training.flags(options, "BART-base"),
    }
    return found | {label: partial(isolated, _training, flags, options.device) for label, flags in runs.items()}


def _generation(source: str, layout: str, device: str, knobs: Knobs, jobs: dict[str, Job], compiled: bool) -> str:
    if compiled:  # Each kind of search is compiled by itself, and these two have all the code of the others.
        graph_cache.COMPILE_FROM_STEPS, jobs = 0, {name: jobs[name] for name in ("nucleus", "beam sampling")}
    torch.set_num_threads(2)  # Many other processes are at work.
    cpu, ours, half = (
        Steerer.load(source, layout, *how) for how in (("cpu", "float32"), (device, "float32"), (device, "bfloat16"))
    )
    for name, job in jobs.items():
        expected, found = (each.run(job.examples, [(knobs, 0)], job.decoding)[0].ids for each in (cpu, ours))
        # Rounding may tip one close draw, and all that follows it.
        if (different := sum(a != b for a, b in zip(expected, found, strict=True))) > 1:
            raise ValueError(f"With {name}, {different} of {len(found)} responses differ from the CPU's.")
    expected_scores, *others = (torch.cat(each.score(job.examples, knobs)) for each in (cpu, ours, half))
    exact, rough = ((scores - expected_scores).abs().mean().item() for scores in others)
    gaps = f"scores are {exact:.1e} nats from the CPU's, and {rough:.1e} in bfloat16"
    if not (exact < 1e-3 and rough < _BFLOAT16_NATS):
        raise ValueError(f"The {gaps}.")
    return f"{', '.join(jobs)} agree; {gaps}"


def _training(flags: list[str], device: str) -> str:
    torch.set_num_threads(2)
    flags = [*flags, "--model.dropout=0", "--data.batch_size=2", "--trainer.precision=32-true"]
    clock = {"steps": _STEPS, "launch": 0.0, "rounds": 1}
    expected = fitting.ours([*flags, "--trainer.strategy=auto"], "cpu", clock).output.losses
    found = fitting.ours(flags, device, clock).output.losses
    if not all(math.isclose(*pair, rel_tol=2e-3) for pair in zip(expected, found, strict=True)):
        raise ValueError(f"The losses are {found}, but the CPU's are {expected}.")
    return f"{_STEPS} losses agree, from {found[0]:.3f} to {found[-1]:.3f}"
