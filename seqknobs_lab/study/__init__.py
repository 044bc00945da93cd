"""Kew & Sennrich's study: conditions and seeds, through pre-training, fine-tuning and evaluation."""

from dataclasses import replace
from typing import Any

from seqknobs_lab.shipped import find


def main(arguments: list[str]) -> Any:
    # Not at the top: the report imports this package for its results, and the runner imports the report.
    from seqknobs_lab.arguments import parse
    from seqknobs_lab.study.config import Study

    study = parse(Study, "study", arguments)
    study = replace(study, corpus=study.corpus and find(study.corpus), data=study.data and find(study.data))

    from seqknobs_lab.study.runner import Runner

    runner = Runner(study)
    return runner.dry_run() if study.dry_run else runner.run()
