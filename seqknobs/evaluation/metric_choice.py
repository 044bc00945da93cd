"""Which metrics an evaluation measures."""

from collections.abc import Sequence

from seqknobs.errors import InputError
from seqknobs.metrics import Metric, MetricSpec, metric
from seqknobs.metrics.base import available_references, check_metrics
from seqknobs.text.examples import Example

_COMMON = ("f1_k", "bleu_k", "rouge_l_k", "repetition_rate", "length", "empty_rate")
DIALOGUE_METRICS = ("question_rate", "positive_rate", "ppl_r", "f1_r", "bleu_r", "rouge_l_r", *_COMMON)
PLAIN_METRICS = ("bleu_r", "rouge_1_r", "rouge_l_r", "ppl_r", *_COMMON)


def choose_metrics(
    given: Sequence[MetricSpec] | None, named: Sequence[str], examples: Sequence[Example], scored: bool
) -> list[Metric]:
    """The `given` metrics, or else those that suit the examples, and then those that other options have `named`.

    `scored` says whether there is a model to score the targets with.
    """
    available = available_references(examples, scored)
    usual = PLAIN_METRICS if all(example.source for example in examples) else DIALOGUE_METRICS
    metrics = [m for m in map(metric, given or usual) if given or m.needs in available]
    for name in named:
        if name not in [m.name for m in metrics]:
            metrics.append(metric(name))
            if metrics[-1].name != name:
                raise InputError(f"List {name} in --metrics, and call it {metrics[-1].name} in the other options.")
    check_metrics([m for m in metrics if m.name in named], available, "--control, --costs or --select")
    check_metrics(metrics, available, "--metrics")
    return metrics
