"""The metrics by name. A library or a judge is loaded only when a metric needs it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from jsonargparse import ArgumentError, ArgumentParser

from seqknobs.classes import import_class
from seqknobs.errors import InputError, bad_input_in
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
    "MetricSpec",
    "Perplexity",
    "Responses",
    "SelfBleu",
    "SetMetric",
    "metric",
]

MetricSpec = str | dict[str, Any] | Metric
"""A metric, its name, its class's dotted path, or a dict of that `class_path` and its `init_args`."""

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
_CLASSES = {kind.__name__: kind for kind in (BertScore, Classifier, DialogueAct, Perplexity, SelfBleu)}
"""Our classes that a `class_path` may name without their module."""


def metric(spec: MetricSpec) -> Metric:
    """Builds a metric. `ROUGEScore/rouge2_recall`, or `output` in `init_args`, picks one of torchmetrics' outputs."""
    if isinstance(spec, Metric):
        return spec
    if isinstance(spec, str) and spec in NAMES:
        return _BY_NAME[spec]()
    given = spec if isinstance(spec, dict) else {"class_path": spec}
    path, arguments = given.get("class_path"), given.get("init_args") or {}
    if not isinstance(path, str) or not isinstance(arguments, dict) or given.keys() - {"class_path", "init_args"}:
        raise InputError(f"A metric is a name or {{class_path: ..., init_args: {{...}}}}, but one is {spec!r:.200}.")
    path, _, output = path.partition("/")
    kind = import_class(path) if "." in path else _CLASSES.get(path) if given is spec else None
    if isinstance(kind, type) and issubclass(kind, Metric):
        return _instantiate(kind, arguments)

    from seqknobs.metrics.from_torchmetrics import SHORT_NAMES, TextMetric, usable_arguments

    if not isinstance(kind := kind or SHORT_NAMES.get(path), type):
        raise InputError(
            f"No metric is called {path!r}. The names are: {', '.join(NAMES)}; "
            "and the classes of torchmetrics.text, such as CHRFScore."
        )
    own = dict(arguments)
    name, output = str(own.pop("name", "")), str(own.pop("output", output))
    return TextMetric(_instantiate(kind, usable_arguments(kind, own, output)), output, name)


def _instantiate(kind: type, arguments: dict[str, Any]) -> Any:
    parser = ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(kind, "init_args", fail_untyped=False)
    try:
        return parser.instantiate(parser.parse_object({"init_args": arguments} if arguments else {})).init_args
    except (ArgumentError, TypeError, ValueError, ImportError) as error:
        cause = str(bad_input_in(error) or error).rstrip(".")
        hint = "" if arguments else " Arguments go in {class_path: ..., init_args: ...}."
        raise InputError(f"Cannot make {kind.__name__}: {cause}.{hint}") from error
