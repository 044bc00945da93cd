"""`seqknobs evaluate`."""

from pathlib import Path

from seqknobs_lab.arguments import parse
from seqknobs_lab.evaluation import Evaluation
from seqknobs_lab.report import summary
from seqknobs_lab.results import Results


def main(arguments: list[str]) -> Results:
    evaluation = parse(Evaluation, "evaluate", arguments)
    results = evaluation.run()
    print(f"{summary(results)}\n\nReport: {Path(evaluation.out, 'report.html').resolve()}")
    return results
