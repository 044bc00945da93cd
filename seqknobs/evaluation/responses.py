"""Reads any system's responses from a file, and writes ours as JSON Lines."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from seqknobs.errors import InputError
from seqknobs.evaluation.results import Run, grouped
from seqknobs.files.reading import read_records
from seqknobs.files.writing import write_records
from seqknobs.logs import log
from seqknobs.text.examples import DEFAULT_ID, Example, given, given_fields, optional_label, optional_text

Line = tuple[str, Mapping[str, Any]]
"""A record's place in the file, for messages, and the record."""

_INPUTS = ("source", "turns", "knowledge", "target")
_FIELDS = {"response", "setting", "seed", "id", "conversation", *_INPUTS}
_NAMES_A_SYSTEM = re.compile(
    r"(.*[_ -])?(model|sys|system|method|condition|variant|checkpoint|ckpt|run|experiment|setting)s?([_ -]?(name|id))?",
    re.IGNORECASE,
)


def read_responses(path: Path, known: Sequence[Example] | None) -> list[Run]:
    """`known` examples give the inputs and references. Lines are matched to them by id or, with no ids, in order."""
    groups: dict[tuple[str, int], list[Line]] = {}
    for place, record in read_records(path):
        if optional_text(record, "response", place) is None:
            raise InputError(f"{place}: needs a `response`, but has {given_fields(record):.200}.")
        key = optional_label(record, "setting", place) or "responses", _seed(record, place)
        groups.setdefault(key, []).append((place, record))
    if not groups:
        raise InputError(f"{path} has no responses.")
    runs = []
    for (setting, seed), lines in groups.items():
        _check_one_system(path, lines)
        ids = [optional_label(record, "id", place) or "" for place, record in lines]
        if any(ids) and not all(ids):
            raise InputError(f"{lines[ids.index('')][0]}: has no `id`, though other lines have. Give all one, or none.")
        if not any(ids) and known is not None and len(lines) != len(known):
            raise InputError(
                f"{path} has {len(lines):,} responses with no `id` for the setting {setting} and seed {seed}, but the "
                f"data has {len(known):,} examples. Check --data and --split, or give each line its example's `id`."
            )
        examples = _by_id(path, lines, ids, known) if any(ids) else known or map(Example, map(str, range(len(lines))))
        completed = [e.with_references(record, place) for e, (place, record) in zip(examples, lines, strict=True)]
        runs.append(Run(setting, seed, completed, [record["response"] for _, record in lines], {}))
    return runs


def _by_id(path: Path, lines: list[Line], ids: list[str], known: Sequence[Example] | None) -> Iterator[Example]:
    by_id = grouped(known or (), "id")
    seen: dict[str, list[str]] = {}
    for (place, _), name in zip(lines, ids, strict=True):
        if known is not None and name not in by_id:
            raise InputError(f"{place}: the data has no example with the id {name!r:.60}. Check --data and --split.")
        # Examples with the same input share their default id, and are taken in order.
        earlier = seen.setdefault(name, [])
        if earlier and (not DEFAULT_ID.fullmatch(name) if known is None else len(earlier) == len(by_id[name])):
            raise InputError(
                f"{place}: the id {name!r:.60} already has a response with this setting and seed, at {earlier[0]}. "
                "Give each its own `id`, `setting` or `seed`."
            )
        yield Example(name) if known is None else by_id[name][len(earlier)]
        earlier.append(place)
    if unsure := sum(len(places) for name, places in seen.items() if len(places) < len(by_id.get(name, ()))):
        message = "%s: %d response(s) have an id that more examples share, and got the first ones' references."
        log.warning(message, path, unsure)


def _check_one_system(path: Path, lines: list[Line]) -> None:
    """Refuses a field that seems to name the system: by its name, or because its values all have the same examples."""
    for field in dict.fromkeys(field for _, record in lines for field in record if field not in _FIELDS):
        groups: dict[str, list[Mapping[str, Any]]] = {}
        for _, record in lines:
            if isinstance(value := given(record, field), str | int | float):
                groups.setdefault(str(value), []).append(record)
        if len(groups) > 1 and (_NAMES_A_SYSTEM.fullmatch(field) or _same_examples(list(groups.values()))):
            raise InputError(
                f"{path}: the field `{field}` seems to tell systems apart ({', '.join(list(groups)[:3]):.120}). Which "
                f"field is the setting? Call that one `setting`, or remove `{field}` if all lines are of one system."
            )


def _same_examples(groups: list[list[Mapping[str, Any]]]) -> bool:
    examples = ({repr([given(record, field) for field in ("id", *_INPUTS)]) for record in group} for group in groups)
    first = next(examples)
    return len(first) > 1 and all(other == first for other in examples)


def _seed(record: Mapping[str, Any], place: str) -> int:
    seed = optional_label(record, "seed", place) or "0"
    if not re.fullmatch(r"-?\d{1,20}", seed):
        raise InputError(f"{place}: `seed` must be a whole number, got {seed!r:.60}.")
    return int(seed)


def write_responses(path: Path, runs: Sequence[Run]) -> None:
    pairs = ((run, *pair) for run in runs for pair in zip(run.examples, run.responses, strict=True))
    write_records(path, ({"id": e.id, "setting": r.setting, "seed": r.seed, "response": text} for r, e, text in pairs))
