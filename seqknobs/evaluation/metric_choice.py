"""Which metrics an evaluation measures."""

from collections.abc import Sequence

from seqknobs.errors import InputError
from seqknobs.metrics import Metric, metric
from seqknobs.text.examples import Example, unless_blank

_COMMON = ("f1_k", "bleu_k", "rouge_l_k", "repetition_rate", "length", "empty_rate")
DIALOGUE_METRICS = ("question_rate", "positive_rate", "ppl_r", "f1_r", "bleu_r", "rouge_l_r", *_COMMON)
PLAIN_METRICS = ("bleu_r", "rouge_1_r", "rouge_l_r", "ppl_r", *_COMMON)


def choose_metrics(
    given: Sequence[str | Metric] | None, named: Sequence[str], examples: Sequence[Example], scored: bool
) -> list[Metric]:
    """The `given` metrics, or else those that suit the examples, and then those that other options have `named`.

    `scored` says whether there is a model to score the targets with.
    """
    present = {None: True, "knowledge": any(unless_blank(example.knowledge) for example in examples)}
    present["target"] = any(example.target is not None for example in examples)
    present["target_log_probs"] = present["target"] and scored
    usual = PLAIN_METRICS if all(example.source for example in examples) else DIALOGUE_METRICS
    metrics = [metric(m) if isinstance(m, str) else m for m in given or usual]
    metrics = [m for m in metrics if given or present[m.needs]]
    metrics += [metric(name) for name in dict.fromkeys(named) if name not in [m.name for m in metrics]]
    for m in metrics:
        if [other.name for other in metrics].count(m.name) > 1:
            raise InputError(f"Two metrics are called {m.name}. Drop one, or give it another `name`.")
        if not present[m.needs]:
            lacking = "a model and `target`" if m.needs == "target_log_probs" else f"`{m.needs}`"
            option = "--control, --costs or --select" if m.name in named else "--metrics"
            raise InputError(f"The metric {m.name} needs {lacking}, which no example has. Choose with {option}.")
    return metrics
