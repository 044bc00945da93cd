"""The record of which examples a model trained on: the content keys of their inputs, sorted and joined."""

from collections.abc import Iterable

from seqknobs.text.examples import CONTENT_KEY_LENGTH, Example


def record_of(examples: Iterable[Example], earlier: str | None = None) -> str:
    """A record of `examples` and of those in an `earlier` record. It takes 8 characters for each distinct input."""
    return "".join(sorted(keys_in(earlier) | {example.content_key for example in examples}))


def keys_in(record: str | None) -> set[str]:
    text = record or ""
    return {text[start : start + CONTENT_KEY_LENGTH] for start in range(0, len(text), CONTENT_KEY_LENGTH)}
