"""Times the n-gram metrics beside plain calls of their reference libraries, after checking that the values agree.

    python -m benchmarks.metrics TOPICAL_CHAT

The responses are each context's last turn: human text, and on the topic of both references. Times are CPU seconds.
Imports and WordNet are loaded first and timed apart. Each side keeps what it has cached from one metric to the next.
"""

import argparse
import importlib
import math
import string
import time
from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean

from datamodules.splits import Splits
from seqknobs.examples import split_speaker
from seqknobs.metrics import Responses, metric
from seqknobs.metrics.bleu import shuffled

WITH_NO_LIBRARY = ("dist_1", "unique_rate", "length", "repetition_rate", "empty_rate")


def library_f1(texts: Sequence[str], references: Sequence[str]) -> float:
    from torchmetrics.functional.text import squad

    # SQuAD's F1 deletes punctuation, where the dialogue papers' splits at it.
    def spaced(text: str) -> str:
        return "".join(letter if letter in string.ascii_lowercase + string.digits else " " for letter in text.lower())

    predictions = [{"id": str(n), "prediction_text": spaced(text)} for n, text in enumerate(texts)]
    answers = [{"id": str(n), "answers": {"text": [spaced(text)]}} for n, text in enumerate(references)]
    return squad(predictions, answers)["f1"].item() / 100  # type: ignore[arg-type]


def library_bleu(texts: Sequence[str], references: Sequence[str]) -> float:
    from sacrebleu import corpus_bleu

    return corpus_bleu(texts, [references], force=True).score / 100


def library_rouge(kind: str, texts: Sequence[str], references: Sequence[str]) -> float:
    from rouge_score.rouge_scorer import RougeScorer

    return fmean(scores[kind].fmeasure for scores in map(RougeScorer([kind]).score, references, texts))


def library_meteor(texts: Sequence[str], references: Sequence[str]) -> float:
    from nltk.translate.meteor_score import single_meteor_score
    from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a

    tokenize = Tokenizer13a()
    pairs = zip(references, texts, strict=True)
    return fmean(single_meteor_score(*(tokenize(side.rstrip()).split() for side in pair)) for pair in pairs)


def library_self_bleu(texts: Sequence[str], references: int = 200) -> float:
    from sacrebleu import corpus_bleu

    pool = shuffled(texts)[: references + 1]
    others = [[texts[other] for other in pool if other != n][:references] for n in range(len(texts))]
    return corpus_bleu(texts, list(zip(*others, strict=True)), force=True).score / 100


LIBRARY: dict[str, Callable[[Sequence[str], Sequence[str]], float]] = {
    "f1": library_f1,
    "bleu": library_bleu,
    "rouge_l": partial(library_rouge, "rougeL"),
    "rouge_1": partial(library_rouge, "rouge1"),
    "meteor": library_meteor,
}


def ours(name: str, responses: Responses) -> float:
    return metric(name).value(metric(name).tally(responses))


def timed(call: Callable[..., float], *arguments: object) -> tuple[float, float]:
    start = time.process_time()
    return call(*arguments), time.process_time() - start


def check(name: str, value: float, expected: float) -> None:
    # torchmetrics adds up its F1 in 32 bits.
    if not math.isclose(value, expected, rel_tol=1e-4 if name.startswith("f1") else 1e-9):
        raise SystemExit(f"{name} is {value}, but its library gives {expected}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", help="a Topical-Chat folder")
    parser.add_argument("--self-bleu-sample", type=int, default=500, help="sacreBLEU is timed on this many responses")
    arguments = parser.parse_args()
    examples = Splits(arguments.root).read("test")
    texts = [split_speaker((example.turns or [""])[-1])[1] for example in examples]
    references = {"r": [example.target or "" for example in examples], "k": [example.knowledge for example in examples]}
    responses = Responses(texts, references["r"], references["k"], [None] * len(texts))

    start = time.process_time()
    metric("meteor_r").prepare("cpu")
    importlib.import_module("sacrebleu")
    loading = time.process_time() - start
    for module in ("rouge_score.rouge_scorer", "torchmetrics.functional.text"):
        importlib.import_module(module)

    calls = {
        f"{family}_{suffix}": partial(library, texts, against)
        for family, library in LIBRARY.items()
        for suffix, against in references.items()
    }
    measured = {name: timed(ours, name, responses) for name in (*calls, "self_bleu", *WITH_NO_LIBRARY)}
    library_seconds = {}
    for name, call in calls.items():
        expected, library_seconds[name] = timed(call)
        check(name, measured[name][0], expected)
    sample = texts[: arguments.self_bleu_sample]
    expected, sample_seconds = timed(library_self_bleu, sample)
    check("self_bleu", ours("self_bleu", Responses(sample, *[[None] * len(sample)] * 3)), expected)

    print(f"{len(texts):,} responses; the values agree. Loading NLTK, WordNet and sacreBLEU took {loading:.1f} s.\n")
    print("| Metric | Value | Ours, s | Library, s |\n| --- | --- | --- | --- |")
    for name, (value, seconds) in measured.items():
        library = f"{library_seconds[name]:.2f}" if name in calls else ""
        print(f"| {name} | {value:.4f} | {seconds:.2f} | {library} |")
    compared = sum(measured[name][1] for name in calls)
    print(f"| The {len(calls)} with a library time | | {compared:.2f} | {sum(library_seconds.values()):.2f} |")
    print(f"| All | | {sum(seconds for _, seconds in measured.values()):.2f} | |")
    print(f"\nsacreBLEU took {sample_seconds:.1f} s for the Self-BLEU of the first {len(sample):,} responses alone.")


if __name__ == "__main__":
    main()
