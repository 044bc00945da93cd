"""The check that comes before any timing of generation: unsteered and in float32, the contenders write the same."""

from dataclasses import replace
from functools import cache

import torch

from benchmarks import contenders, workloads
from benchmarks.contenders import LAYOUT, Job
from benchmarks.measuring import isolated
from benchmarks.options import Options
from seqknobs import Knobs, Steerer

_CONTEXTS = 4


@cache
def check(options: Options, model: str, with_ctranslate2: bool = False, layout: str = LAYOUT) -> None:
    """Ends the run if they differ."""
    source, converted = workloads.source(options, model), with_ctranslate2 and workloads.converted(options, model)
    greedy, beams = (workloads.job(options, model, name, _CONTEXTS, layout) for name in ("greedy", "beam search"))
    found = isolated(_compare, source, converted, layout, options.device, greedy, beams)
    weights = "random weights" if workloads.is_random(options, model) else source
    print(f"\nChecked {model} ({weights}; contexts of up to {max(map(len, greedy.ids))} tokens): {found}", flush=True)


def _compare(source: str, converted: str | None, layout: str, device: str, greedy: Job, beams: Job) -> str:
    steerer, theirs = (
        Steerer.load(source, layout, device, "float32"),
        contenders.transformers(source, device, "float32"),
    )
    ours = [steerer.run(job.examples, [(Knobs(), 0)], job.decoding)[0].ids for job in (greedy, beams)]
    _require_equal(ours[0], theirs(greedy), f"transformers' greedy output for {source}")
    _require_equal(ours[1], theirs(beams), f"transformers' beam search for {source}")
    found = "our greedy decoding and beam search give transformers' tokens."
    if not converted:
        return found
    # On the CPU, since the conversion is what is checked, and a GPU may lack CTranslate2's CUDA libraries.
    translate = contenders.ctranslate2(converted, "cpu", "float32", torch.get_num_threads())
    ids = [[steerer.vocabulary[token] for token in tokens] for tokens in translate(greedy)]
    _require_equal(ours[0], ids, f"CTranslate2's greedy output for {source}")
    hot = replace(beams, tokens=beams.tokens[:1], decoding=replace(beams.decoding, temperature=2))
    beam_sampling = "do sample: two calls differ" if translate(hot) != translate(hot) else "do **not** sample"
    return f"{found} CTranslate2's greedy tokens are the same, and its beams {beam_sampling}."


def _require_equal(ours: list[list[int]], theirs: list[list[int]], what: str) -> None:
    if ours != theirs:
        raise SystemExit(f"Ours differs from {what}:\n{ours}\n{theirs}")
