"""An example is a dialogue context or a plain source, with an optional target. Users' records are checked here."""

import base64
import hashlib
import json
import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from seqknobs.errors import InputError
from seqknobs.files.limits import DIALOGUE_TURNS, TEXT_CHARACTERS

_SPEAKER_TAG = re.compile(r"\s*<speaker([12])>\s?")
DEFAULT_ID = re.compile(r"[0-9a-f]{16}")
"""Matches a default id, which is a hash of the input. Examples with the same input share it."""
_CONTENT_KEY = re.compile(".{8}")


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
        """Checks a user's record. Errors name `place`. Other fields are ignored, and null means absent."""
        if isinstance(record, Example):
            return record
        if not isinstance(record, Mapping):
            raise InputError(f"{place}: expected a mapping with `turns` or `source`, got {record!r:.60}.")
        if _is_whole_dialogue(record):
            raise InputError(f"{place}: a whole `dialogue` is read only from a file. Give its history as `turns`.")
        turns, source = given(record, "turns"), given(record, "source")
        if source and isinstance(turns, list | tuple) and not turns:
            turns = None  # A table with both kinds of example may have an empty list in place of null.
        if turns is None and isinstance(source, Mapping):
            # In a table, every row has the segments of all rows.
            source = {name: text for name, text in source.items() if given(source, name) is not None} or None
        if turns is None and source is None:
            raise InputError(
                f"{place}: needs `turns` (a dialogue) or `source` (other text), but has {given_fields(record):.200}."
            )
        knowledge = optional_text(record, "knowledge", place) or ""
        target = optional_text(record, "target", place)
        if turns is not None:
            turns, source = _texts(turns, "`turns`", place), None
            target = target and split_speaker(target)[1]
        else:
            parts = source if isinstance(source, Mapping) else {"source": source}
            source = {str(name): _text(text, f"`{name}`", place) for name, text in parts.items()}
        # The target stays out of the id, so that giving it does not change the sampled response.
        name = optional_label(record, "id", place) or _hash([turns, knowledge, source])
        return cls(name, turns, knowledge, source, unless_blank(target), optional_label(record, "conversation", place))

    @classmethod
    def all_of(cls, record: Mapping[str, Any], place: str) -> list["Example"]:
        """A file's record may be a whole `dialogue`, in which each turn after the first is a target."""
        if not _is_whole_dialogue(record):
            return [cls.of(record, place)]
        turns = _texts(record["dialogue"], "`dialogue`", place)
        if len(turns) > DIALOGUE_TURNS:
            raise InputError(f"{place}: `dialogue` has {len(turns):,} turns, but the limit is {DIALOGUE_TURNS:,}.")
        if given(record, "target") is not None:
            raise InputError(f"{place}: a `dialogue` holds its own targets. With a `target`, call the history `turns`.")
        whole = cls.of({**record, "turns": turns}, place)
        whole = replace(whole, conversation=whole.conversation or whole.id)
        return [
            replace(whole, id=f"{whole.id}:{n}", turns=turns[:n], target=target)
            for n in range(1, len(turns))
            if (target := unless_blank(split_speaker(turns[n])[1]))
        ]

    @property
    def cue(self) -> str:
        """What the response answers: the last turn, or the source."""
        return split_speaker(self.turns[-1])[1] if self.turns else " ".join((self.source or {}).values())

    @property
    def content_key(self) -> str:
        """A short hash of what a model reads, whatever the id, the target, the spacing and the names of segments.

        Saved models hold these keys, so the way to compute them has to stay as it is.
        """
        texts = (self.source or {}).values() if self.turns is None else [" \0 ".join([self.knowledge, *self.turns])]
        words = " ".join(unicodedata.normalize("NFC", " ".join(texts)).split())
        return base64.b64encode(hashlib.blake2b(words.encode()).digest()[:6]).decode()

    def references(self) -> dict[str, Any]:
        """The fields that are saved with a response for scoring it, leaving out the absent ones."""
        fields: dict[str, Any] = {"source": self.source, "target": self.target, "knowledge": self.knowledge or None}
        fields["conversation"] = self.conversation
        return {name: value for name, value in fields.items() if value is not None}

    def with_references(self, record: Mapping[str, Any], place: str) -> "Example":
        """A copy with the references in a response's record, and with its `source` if the example has no input."""
        source = given(record, "source")
        has_text = any(isinstance(text, str) for text in (source.values() if isinstance(source, Mapping) else [source]))
        takes_source = has_text and not (self.turns or self.source or given(record, "turns"))
        return replace(
            self,
            source=Example.of({"source": source}, place).source if takes_source else self.source,
            target=unless_blank(split_speaker(optional_text(record, "target", place) or "")[1]) or self.target,
            knowledge=unless_blank(optional_text(record, "knowledge", place)) or self.knowledge,
            conversation=optional_label(record, "conversation", place) or self.conversation,
        )


def split_speaker(turn: str) -> tuple[int | None, str]:
    """The number in a leading `<speakerN>` tag, if any, and the text after it."""
    tag = _SPEAKER_TAG.match(turn)
    return (int(tag[1]), turn[tag.end() :]) if tag else (None, turn)


def record_of(examples: Iterable[Example], earlier: str | None = None) -> str:
    """What a model trained on: the content keys of `examples` and of an `earlier` record, sorted and joined."""
    return "".join(sorted(keys_in(earlier) | {example.content_key for example in examples}))


def keys_in(record: str | None) -> set[str]:
    return set(_CONTENT_KEY.findall(record or ""))


def given(record: Mapping[str, Any], field: str) -> Any:
    """None for a field that is absent, null or NaN, which is how pandas writes null."""
    value = record.get(field)
    return None if isinstance(value, float) and math.isnan(value) else value


def unless_blank(text: str | None) -> str | None:
    """A reference with no text in it counts as absent."""
    return text if text and not text.isspace() else None


def given_fields(record: Mapping[str, Any]) -> str:
    return str([field for field in record if given(record, field) is not None])


def optional_text(record: Mapping[str, Any], field: str, place: str, most: int = TEXT_CHARACTERS) -> str | None:
    value = given(record, field)
    return None if value is None else _text(value, f"`{field}`", place, most)


def optional_label(record: Mapping[str, Any], field: str, place: str) -> str | None:
    value = given(record, field)
    if value is None or isinstance(value, str):
        return optional_text(record, field, place)
    if isinstance(value, bool) or not isinstance(value, int | float) or value % 1 != 0:
        raise InputError(f"{place}: `{field}` must be text or a whole number, got {value!r:.60}.")
    if isinstance(value, float) and abs(value) >= 2**53:
        raise InputError(f"{place}: `{field}` is {value}, a float that has lost its last digits. Save it as text.")
    return str(int(value))


def _is_whole_dialogue(record: Mapping[str, Any]) -> bool:
    """Beside a `dialogue` list, a `source` or a numeric `turns` is only metadata, such as its origin or length."""
    dialogue, turns = given(record, "dialogue"), given(record, "turns")
    if dialogue is None or isinstance(turns, list | tuple):
        return False
    return given(record, "source") is None or (isinstance(dialogue, list | tuple) and bool(dialogue))


def _texts(values: Any, what: str, place: str) -> tuple[str, ...]:
    if not isinstance(values, list | tuple):
        raise InputError(f"{place}: {what} must be a list of texts, got {values!r:.60}.")
    each = f"each of {what}"
    return tuple([_text(value, each, place) for value in values])


def _text(value: Any, what: str, place: str, most: int = TEXT_CHARACTERS) -> str:
    if not isinstance(value, str):
        raise InputError(f"{place}: {what} must be text, got {value!r:.60}.")
    if len(value) > most:
        raise InputError(f"{place}: {what} may have {most:,} characters, but one has {len(value):,}.")
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"{place}: {what} holds half a character, {value[error.start]!r}.") from error
    return value


def _hash(content: Any) -> str:
    return hashlib.blake2b(json.dumps(content).encode(), digest_size=8).hexdigest()
