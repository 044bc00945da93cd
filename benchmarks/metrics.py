"""The n-gram and rule metrics, beside plain calls of their reference libraries."""

import importlib
import math
import string
from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean

from benchmarks import workloads
from benchmarks.measuring import timed
from benchmarks.options import Options
from benchmarks.tables import Table, figure
from seqknobs import InputError
from seqknobs.datamodules.splits import spread
from seqknobs.metrics import Metric, Responses, metric
from seqknobs.metrics.bleu import shuffled

_WITH_NO_LIBRARY = ("self_bleu", "question_rate", "propq_rate", "dist_1", "unique_rate", "length", "repetition_rate")
_SELF_BLEU_SAMPLE = 250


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


def human_responses(options: Options, limit: int | None = None) -> Responses:
    """Each context's last turn, which is on the topic of both references."""
    examples = spread(workloads.splits(options).read("test"), limit)
    texts, targets = [example.cue for example in examples], [example.target or "" for example in examples]
    return Responses(texts, targets, [example.knowledge for example in examples], [None] * len(texts))


def ours(measured: Metric, responses: Responses) -> float:
    return measured.value(measured.tally(responses))


def metrics(options: Options) -> None:
    responses, libraries = human_responses(options), dict(LIBRARY)
    note = (
        f"Seconds for {len(responses.texts):,} responses, without imports. The values agree. Each side keeps what it "
        "has cached from one metric to the next."
    )
    for module in ("sacrebleu", "rouge_score.rouge_scorer", "torchmetrics.functional.text"):
        importlib.import_module(module)
    try:
        metric("meteor_r").prepare("cpu")
    except InputError:
        del libraries["meteor"]
        note += " METEOR was not measured, as WordNet is missing."
    warm_up = Responses(["Two cats ran.", "Was it?"], ["A dog walked.", "No."], ["Dogs bark.", ""], [None, None])
    for name in (*(f"{family}_r" for family in libraries), *_WITH_NO_LIBRARY):
        ours(metric(name), warm_up)
    table = Table("Metrics", note, ["Metric", "seqknobs", "Library", "Ratio"])

    def compare(label: str, name: str, given: Responses, library: Callable[[], float]) -> None:
        if options.wants(label):
            (value, seconds), (expected, theirs) = timed(ours, metric(name), given), timed(library)
            # torchmetrics adds up its F1 in 32 bits.
            if not math.isclose(value, expected, rel_tol=1e-4 if name.startswith("f1") else 1e-9):
                raise SystemExit(f"{name} is {value}, but its library gives {expected}.")
            table.row(label, figure(seconds), figure(theirs), f"{theirs / seconds:.1f}×")

    for family, library in libraries.items():
        for name, references in {f"{family}_r": responses.target, f"{family}_k": responses.knowledge}.items():
            compare(f"`{name}`", name, responses, partial(library, responses.texts, list(map(str, references))))
    sample = human_responses(options, _SELF_BLEU_SAMPLE)
    compare(
        f"`self_bleu` of {len(sample.texts)} of them", "self_bleu", sample, partial(library_self_bleu, sample.texts)
    )
    for name in filter(options.wants, _WITH_NO_LIBRARY):
        table.row(f"`{name}`", figure(timed(ours, metric(name), responses)[1]), "", "")
