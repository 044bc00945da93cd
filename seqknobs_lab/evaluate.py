"""`seqknobs evaluate`."""

import os
import re
from pathlib import Path

from torch.distributed import is_torchelastic_launched

from seqknobs_lab.arguments import parse
from seqknobs_lab.evaluation import Evaluation
from seqknobs_lab.report import summary
from seqknobs_lab.results import Results


def main(arguments: list[str]) -> Results:
    evaluation = parse(Evaluation, "evaluate", [*_flags_of_torchrun(), *map(_without_trainer, arguments)])
    results = evaluation.run()
    if evaluation.processes.first:
        print(f"{summary(results)}\n\nReport: {Path(evaluation.out, 'report.html').resolve()}")
    return results


def _flags_of_torchrun() -> list[str]:
    if not is_torchelastic_launched():
        return []
    everywhere, here = (int(os.environ[name]) for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE"))
    return [f"--devices={here}", f"--num_nodes={everywhere // here}"]


def _without_trainer(word: str) -> str:
    """So that a job's script can give `fit` and `evaluate` the same flags."""
    return re.sub(r"^--trainer\.(?=devices|num_nodes)", "--", re.sub(r"^--trainer\.accelerator", "--device", word))
