"""Responses as JSON Lines: anyone's in, and ours out."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from seqknobs import InputError
from seqknobs.examples import Example, optional_label, optional_text, split_speaker
from seqknobs.files import read_records, write_records
from seqknobs_lab.results import Run


def read_responses(path: Path, known: Sequence[Example] | None) -> list[Run]:
    """A line that has no id is numbered within its setting and seed. `known` examples lend their texts, by id."""
    examples, runs = {example.id: example for example in known or ()}, dict[tuple[str, int], Run]()
    for place, record in read_records(path):
        response = optional_text(record, "response", place)
        if response is None:
            raise InputError(f"{place}: needs a `response`, but has {[k for k, v in record.items() if v is not None]}.")
        setting, seed = optional_label(record, "setting", place) or "responses", optional_label(record, "seed", place)
        if not (seed or "0").removeprefix("-").isdecimal():
            raise InputError(f"{place}: `seed` must be a whole number, got {seed!r:.60}.")
        run = runs.setdefault((setting, int(seed or 0)), Run(setting, int(seed or 0), [], [], {}))
        name = optional_label(record, "id", place) or str(len(run.examples))
        if known is not None and name not in examples:
            raise InputError(f"{place}: the data has no example with the id {name!r}. Check --data and --split.")
        example, target = examples.get(name, Example(name)), optional_text(record, "target", place)
        run.responses.append(response)
        run.examples.append(
            replace(
                example,
                target=example.target if target is None else split_speaker(target)[1],
                knowledge=optional_text(record, "knowledge", place) or example.knowledge,
                conversation=optional_label(record, "conversation", place) or example.conversation,
            )
        )
    if not runs:
        raise InputError(f"{path} has no responses.")
    return list(runs.values())


def write_responses(path: Path, runs: Sequence[Run]) -> None:
    write_records(
        path,
        (
            {"id": example.id, "setting": run.setting, "seed": run.seed, "response": response}
            for run in runs
            for example, response in zip(run.examples, run.responses, strict=True)
        ),
    )
