"""The metrics by name. A library or a judge is loaded only when a metric needs it."""

from collections.abc import Callable
from functools import partial

from seqknobs.classes import import_class
from seqknobs.errors import InputError
from seqknobs.metrics.base import Metric, Responses, SetMetric
from seqknobs.metrics.bertscore import BertScore
from seqknobs.metrics.bleu import Bleu, SelfBleu
from seqknobs.metrics.classifier import Classifier
from seqknobs.metrics.diversity import Distinct, EmptyRate, Length, RepetitionRate, UniqueRate
from seqknobs.metrics.meteor import Meteor
from seqknobs.metrics.overlap import F1, Rouge1, RougeL
from seqknobs.metrics.perplexity import Perplexity, TargetPerplexity
from seqknobs.metrics.questions import ACTS, DialogueAct, Questions

__all__ = [
    "NAMES",
    "BertScore",
    "Classifier",
    "DialogueAct",
    "Metric",
    "Perplexity",
    "Responses",
    "SelfBleu",
    "SetMetric",
    "metric",
]

_sentiment = partial(Classifier, "distilbert/distilbert-base-uncased-finetuned-sst-2-english", "POSITIVE")
_BUILDERS: list[Callable[[], Metric]] = [
    Questions,
    partial(Questions, per_response=True),
    *(partial(DialogueAct, act, per_response) for per_response in (False, True) for act in ACTS),
    partial(_sentiment, "positive_rate", title="Positive"),
    partial(_sentiment, "positive_probability", report="probability", title="P(positive)"),
    TargetPerplexity,
    Perplexity,
    partial(Perplexity, "openai-community/gpt2", "ppl_gpt2"),
    *(partial(kind, against) for kind in (F1, Bleu, RougeL, Rouge1, Meteor) for against in ("target", "knowledge")),
    BertScore,
    UniqueRate,
    *(partial(kind, moses) for moses in (False, True) for kind in (Length, Distinct)),
    SelfBleu,
    RepetitionRate,
    EmptyRate,
]
_BY_NAME = {build().name: build for build in _BUILDERS}
NAMES = tuple(_BY_NAME)


def metric(name: str) -> Metric:
    """`name` may also be the path of a class that takes no arguments, such as `mine.ExactMatch`."""
    if name in NAMES:
        return _BY_NAME[name]()
    if "." not in name:
        raise InputError(f"No metric is called {name!r}. The names are: {', '.join(NAMES)}.")
    kind = import_class(name)
    if not issubclass(kind, Metric):
        raise InputError(f"{name} is not a subclass of seqknobs.metrics.Metric.")
    try:
        return kind()
    except TypeError as error:
        raise InputError(
            f"Cannot make {name}: {error}. Arguments go in {{class_path: ..., init_args: ...}}."
        ) from error
