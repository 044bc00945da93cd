"""Responses: anyone's in, and ours out as JSON Lines."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from seqknobs import InputError
from seqknobs.examples import DEFAULT_ID, Example, given_fields, optional_label, optional_text, split_speaker
from seqknobs.files import read_records, write_records
from seqknobs_lab.results import Run


def read_responses(path: Path, known: Sequence[Example] | None) -> list[Run]:
    """A line that has no id is numbered within its setting and seed. `known` examples lend their texts, by id."""
    lenders: dict[str, list[Example]] = {}
    for example in known or ():
        lenders.setdefault(example.id, []).append(example)
    runs, seen = dict[tuple[str, int], Run](), dict[tuple[str, int, str], list[str]]()
    for place, record in read_records(path):
        response = optional_text(record, "response", place)
        if response is None:
            raise InputError(f"{place}: needs a `response`, but has {given_fields(record):.200}.")
        setting, seed = optional_label(record, "setting", place) or "responses", _seed(record, place)
        run = runs.setdefault((setting, seed), Run(setting, seed, [], [], {}))
        name = optional_label(record, "id", place) or str(len(run.examples))
        if known is not None and name not in lenders:
            raise InputError(f"{place}: the data has no example with the id {name!r:.60}. Check --data and --split.")
        # Examples with the same input share their default id, and are taken in order.
        earlier = seen.setdefault((setting, seed, name), [])
        if earlier and (not DEFAULT_ID.fullmatch(name) if known is None else len(earlier) == len(lenders[name])):
            raise InputError(
                f"{place}: the id {name!r:.60} already has a response with this setting and seed, at {earlier[0]}. "
                "Give each its own `id`, `setting` or `seed`."
            )
        example = Example(name) if known is None else lenders[name][len(earlier)]
        earlier.append(place)
        target = optional_text(record, "target", place)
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
    if unsure := sum(len(places) for (*_, name), places in seen.items() if len(places) < len(lenders.get(name, ()))):
        message = "%s: %d response(s) have an id that more examples share, and got the first ones' references."
        logging.getLogger("seqknobs").warning(message, path, unsure)
    return list(runs.values())


def _seed(record: Mapping[str, Any], place: str) -> int:
    seed = optional_label(record, "seed", place) or "0"
    if not re.fullmatch(r"-?\d{1,20}", seed):
        raise InputError(f"{place}: `seed` must be a whole number, got {seed!r:.60}.")
    return int(seed)


def write_responses(path: Path, runs: Sequence[Run]) -> None:
    write_records(
        path,
        (
            {"id": example.id, "setting": run.setting, "seed": run.seed, "response": response}
            for run in runs
            for example, response in zip(run.examples, run.responses, strict=True)
        ),
    )
