"""Generation beside transformers' `generate`, at equal precision and output length.

python -m benchmarks.generation DATA [--device cuda --contexts 120 --dtypes "[bfloat16]"]

We run through `Steerer.generate`, from text to text, with a bias and a code on. transformers has no knobs, and is given
the ids. Greedy and beam search outputs are compared first.
"""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import transformers
from jsonargparse import auto_cli

from datamodules.splits import Splits, spread
from seqknobs import Code, Decoding, Knobs, Steerer
from seqknobs.batch import Batch

DECODINGS = {
    "beam sampling": Decoding(num_beams=4, early_stopping=True),
    "nucleus": Decoding(),
    "beam search": Decoding(num_beams=4, temperature=0),
    "greedy": Decoding(temperature=0),
}


def their_ids(model: Any, steerer: Steerer, batch: Batch, decoding: Decoding) -> list[list[int]]:
    settings = decoding.for_transformers(steerer.vocabulary, steerer.blueprint.start)
    model.generation_config = transformers.GenerationConfig(**settings)
    return model.generate(batch.input_ids, attention_mask=torch.ones_like(batch.input_ids))[:, 1:].tolist()


def best_seconds(calls: list[Callable[[], object]], repeats: int) -> list[float]:
    """Takes the calls in turns. Each returns Python values, so the device has finished."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(repeats):
        for call, seconds in zip(calls, times, strict=True):
            start = time.perf_counter()
            call()
            seconds.append(time.perf_counter() - start)
    return list(map(min, times))


def main(
    data: str,
    model: str = "facebook/bart-base",
    device: str = "cpu",
    dtypes: tuple[str, ...] = ("float32", "bfloat16"),
    decodings: tuple[str, ...] = tuple(DECODINGS),
    contexts: int = 32,
    tokens: int = 24,
    repeats: int = 2,
) -> None:
    logging.getLogger("seqknobs").setLevel(logging.ERROR)
    splits = Splits(data)
    examples = spread(splits.read("test"), contexts)
    knobs = Knobs(bias={"knowledge": 5}, code=Code(splits.questions(), bias=5, sample=10))

    def both(dtype: str) -> tuple[Steerer, Any, Batch]:
        steerer = Steerer.load(model, "kew2023", device, dtype)
        theirs = transformers.AutoModelForSeq2SeqLM.from_pretrained(model, dtype=steerer.dtype).to(device).eval()
        return steerer, theirs, steerer.blueprint.encode(examples)[:].to(steerer.device)

    steerer, theirs, batch = both("float32")
    for name in ("greedy", "beam search"):
        decoding = replace(DECODINGS[name], min_new_tokens=tokens, max_new_tokens=tokens)
        if steerer.run(batch[:4], [(Knobs(), 0)], decoding)[0].ids != their_ids(theirs, steerer, batch[:4], decoding):
            raise SystemExit(f"Our {name} differs from transformers'.")

    print(f"{model}, {len(examples)} contexts, {tokens} new tokens, {device}: responses a second")
    print(f"{'':<25}{'seqknobs':>10}{'transformers':>14}{'ratio':>8}")
    for dtype in dtypes:
        steerer, theirs, batch = both(dtype)
        for name in decodings:
            decoding = replace(DECODINGS[name], min_new_tokens=tokens, max_new_tokens=tokens)
            calls: list[Callable[[], object]] = [
                partial(steerer.generate, examples, knobs, decoding, batch_size=contexts),
                partial(their_ids, theirs, steerer, batch, decoding),
            ]
            ours, peer = (len(examples) / seconds for seconds in best_seconds(calls, repeats))
            print(f"{f'{name}, {dtype}':<25}{ours:>10.1f}{peer:>14.1f}{ours / peer:>7.1f}x", flush=True)


if __name__ == "__main__":
    auto_cli(main)
