"""`seqknobs study`."""

from dataclasses import replace
from typing import Any

from seqknobs.cli.arguments import parse
from seqknobs.files.shipped import find
from seqknobs.study.config import Study


def main(arguments: list[str]) -> Any:
    study = parse(Study, "study", arguments)
    study = replace(study, corpus=study.corpus and find(study.corpus), data=study.data and find(study.data))

    from seqknobs.study.runner import Runner  # It imports Lightning, which --help should not wait for.

    runner = Runner(study)
    return runner.dry_run() if study.dry_run else runner.run()
