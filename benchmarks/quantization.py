"""What int8 costs in perplexity."""

import torch

from benchmarks import workloads
from benchmarks.options import Options
from benchmarks.tables import Table, figure, verdict
from seqknobs import Steerer
from seqknobs.checkpoints import storage

_PUBLISHED = ("facebook/bart-base", "google-t5/t5-small", "google/flan-t5-small")
_BATCHES, _MOST_CHANGE = 8, 0.01


def perplexity(options: Options) -> None:
    dialogues = workloads.contexts(options, _BATCHES * options.contexts)
    plain = [{"source": f"{example.knowledge} {example.cue}", "target": example.target} for example in dialogues]
    note = (
        f"Of the human responses to {len(dialogues):,} contexts. A `plain` model reads the knowledge and the last turn."
    )
    table = Table("Perplexity in int8", note, ["Model", "float32", "int8", "Change", "Target"])
    for name in filter(options.wants, [*options.models.values(), *([] if options.offline else _PUBLISHED)]):
        checkpoint = storage.load(name)
        examples = plain if checkpoint.spec.layout.name == "plain" else dialogues
        scores = (torch.cat(Steerer(checkpoint, "cpu", dtype).score(examples)) for dtype in ("float32", "int8"))
        exact, found = (float((-log_probs.mean()).exp()) for log_probs in scores)
        met = verdict(f"within {_MOST_CHANGE:.0%}", abs(change := found / exact - 1) <= _MOST_CHANGE)
        table.row(name, figure(exact), figure(found), f"{change:+.2%}", met)
