"""An example, checked once where it enters: a dialogue context or a plain source, and perhaps its target."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from seqknobs.errors import InputError

_SPEAKER_TAG = re.compile(r"\s*<speaker([12])>\s?")


@dataclass(frozen=True)
class Example:
    """`turns` is set for a dialogue, `source` (segment name to text) for any other task."""

    id: str
    turns: tuple[str, ...] | None = None
    knowledge: str = ""
    source: dict[str, str] | None = None
    target: str | None = None
    conversation: str | None = None
    """Examples that share it are held out and resampled together."""

    @classmethod
    def of(cls, record: "Example | Mapping[str, Any]", place: str) -> "Example":
        """Checks a user's record, which errors call `place`. Other fields are ignored, and null means absent."""
        if isinstance(record, Example):
            return record
        if not isinstance(record, Mapping):
            raise InputError(f"{place}: expected a mapping with `turns` or `source`, got {record!r:.60}.")
        turns, source = record.get("turns"), record.get("source")
        if turns is None and source is None:
            raise InputError(f"{place}: needs `turns` (a dialogue) or `source` (other text), but has {list(record)}.")
        knowledge = optional_text(record, "knowledge", place) or ""
        target = optional_text(record, "target", place)
        if turns is not None:
            if not isinstance(turns, list | tuple):
                raise InputError(f"{place}: `turns` must be a list of texts, got {turns!r:.60}.")
            turns, source = tuple(_text(turn, "each of `turns`", place) for turn in turns), None
            target = target and split_speaker(target)[1]
        else:
            parts = source if isinstance(source, Mapping) else {"source": source}
            source = {str(name): _text(text, f"`{name}`", place) for name, text in parts.items()}
        # The target stays out of the id, so that giving it does not change the sampled response.
        content = hashlib.blake2b(json.dumps([turns, knowledge, source]).encode(), digest_size=8).hexdigest()
        given_id, conversation = (optional_label(record, field, place) for field in ("id", "conversation"))
        return cls(given_id or content, turns, knowledge, source, target, conversation)

    @property
    def cue(self) -> str:
        """What the response answers: the last turn, or the source."""
        return split_speaker(self.turns[-1])[1] if self.turns else " ".join((self.source or {}).values())

    def references(self) -> dict[str, str]:
        """What a response is scored against and grouped by, as far as the example has it."""
        fields = {"target": self.target, "knowledge": self.knowledge or None, "conversation": self.conversation}
        return {name: value for name, value in fields.items() if value is not None}


def split_speaker(turn: str) -> tuple[int | None, str]:
    """The number in a leading `<speakerN>` tag, if any, and the text after it."""
    tag = _SPEAKER_TAG.match(turn)
    return (int(tag[1]), turn[tag.end() :]) if tag else (None, turn)


def optional_text(record: Mapping[str, Any], field: str, place: str) -> str | None:
    return None if record.get(field) is None else _text(record[field], f"`{field}`", place)


def _text(value: Any, what: str, place: str) -> str:
    if not isinstance(value, str):
        raise InputError(f"{place}: {what} must be text, got {value!r:.60}.")
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"{place}: {what} holds half a character, {value[error.start]!r}.") from error
    return value


def optional_label(record: Mapping[str, Any], field: str, place: str) -> str | None:
    value = record.get(field)
    if isinstance(value, int | float) and value % 1 == 0:
        return str(int(value))
    return optional_text(record, field, place)
