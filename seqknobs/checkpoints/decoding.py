"""The settings of decoding: a complete `Decoding`, and `DecodingChanges` to a model's own."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Literal

from seqknobs.errors import InputError

_Rule = tuple[Callable[[Any], bool], str]

_MAIN_OPTIONS = (
    "top_p",
    "temperature",
    "min_new_tokens",
    "num_beams",
    "early_stopping",
    "length_penalty",
    "no_repeat_ngram_size",
    "force_eos",
    "compound_temperature",
)


def _whole(least: int) -> _Rule:
    return lambda value: isinstance(value, Integral) and int(value) >= least, f"at least {least}, and whole"


_RULES: dict[str, _Rule] = {
    "top_p": (lambda value: 0 < value <= 1, "above 0 and at most 1"),
    "temperature": (lambda value: value == 0 or 1e-20 <= value < math.inf, "0, or at least 1e-20"),
    "max_new_tokens": _whole(least=1),
    "min_new_tokens": _whole(least=0),
    "num_beams": _whole(least=1),
    "early_stopping": (lambda value: value in (False, True, "never"), "true, false or never"),
    "length_penalty": (math.isfinite, "finite"),
    "no_repeat_ngram_size": _whole(least=0),
    "top_k": _whole(least=0),
    "repetition_penalty": (lambda value: 0 < value < math.inf, "above 0 and finite"),
    "encoder_no_repeat_ngram_size": _whole(least=0),
    "bad_words_ids": (
        lambda words: all(isinstance(ids, list | tuple) and ids and min(ids) >= 0 for ids in words),
        "lists of one or more token ids",
    ),
    "begin_suppress_tokens": (lambda ids: min(ids, default=0) >= 0, "token ids"),
}


@dataclass(frozen=True)
class DecodingChanges:
    """Changes to a model's own decoding. An option that is not given stays the model's.

    Args:
        top_p: Sample among the likeliest tokens that together hold this much probability.
        temperature: Divides the log-probabilities. 0 is greedy decoding, or beam search with several beams.
        max_new_tokens: The most tokens to generate, a forced first token included.
        min_new_tokens: EOS is held back until there are this many.
        num_beams: More than 1 gives beam sampling, or beam search at temperature 0.
        early_stopping: True ends a beam search as soon as `num_beams` responses are finished, false when a better one
            is unlikely, and `never` when a better one is impossible.
        length_penalty: A finished beam's score is divided by its length to this power.
        no_repeat_ngram_size: Forbid repeating any run of this many tokens. 0 forbids nothing.
        force_eos: Make EOS the last token of a response that reaches `max_new_tokens`.
        compound_temperature: The beam sampling of transformers 4.22, used by Kew & Sennrich, which divides the
            accumulated score by the temperature again at every step.
        top_k: Sample among this many of the likeliest tokens. 0 is all of them.
        repetition_penalty: Above 1, tokens that the response already has become less likely.
        encoder_no_repeat_ngram_size: Forbid copying any run of this many tokens from the input. 0 forbids nothing.
        renormalize_logits: Make the probabilities sum to 1 again after bans and penalties, which matters to beams.
        bad_words_ids: Sequences of token ids that are never generated.
        begin_suppress_tokens: Token ids that a response never begins with.
    """

    top_p: float | None = None
    temperature: float | None = None
    max_new_tokens: int | None = None
    min_new_tokens: int | None = None
    num_beams: int | None = None
    early_stopping: bool | Literal["never"] | None = None
    length_penalty: float | None = None
    no_repeat_ngram_size: int | None = None
    force_eos: bool | None = None
    compound_temperature: bool | None = None
    top_k: int | None = None
    repetition_penalty: float | None = None
    encoder_no_repeat_ngram_size: int | None = None
    renormalize_logits: bool | None = None
    bad_words_ids: tuple[tuple[int, ...], ...] | None = None
    begin_suppress_tokens: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        for name, (holds, rule) in _RULES.items():
            if (value := getattr(self, name)) is not None and not holds(value):
                raise InputError(f"`{name}` is {value!r}, but must be {rule}.")
        if (self.min_new_tokens or 0) > (self.max_new_tokens or math.inf):
            raise InputError(
                f"`min_new_tokens` is {self.min_new_tokens}, but must be from 0 to `max_new_tokens`, "
                f"which is {self.max_new_tokens}."
            )
        # JSON and YAML give lists, which cannot be hashed.
        if self.bad_words_ids is not None:
            object.__setattr__(self, "bad_words_ids", tuple(map(tuple, self.bad_words_ids)))
        if self.begin_suppress_tokens is not None:
            object.__setattr__(self, "begin_suppress_tokens", tuple(self.begin_suppress_tokens))

    @property
    def complete(self) -> bool:
        """Whether all the main options are given, as in a preset, so that nothing is taken from the model."""
        return all(getattr(self, name) is not None for name in _MAIN_OPTIONS)

    def over(self, decoding: "Decoding") -> "Decoding":
        """`decoding` with these changes. Its other values give way where they would cancel a change."""
        given = {name: value for name, value in vars(self).items() if value is not None}
        if self.complete:
            return replace(Decoding(max_new_tokens=None), **given)
        if (self.top_p or self.top_k) and not decoding.temperature:
            given.setdefault("temperature", 1.0)
        if self.max_new_tokens:
            given.setdefault("min_new_tokens", min(decoding.min_new_tokens, self.max_new_tokens))
        return replace(decoding, **given)


@dataclass(frozen=True)
class Decoding(DecodingChanges):
    """A complete setting of the options of `DecodingChanges`. The defaults are Hazarika et al.'s nucleus sampling.

    With `max_new_tokens=None`, a response runs to its EOS.
    """

    top_p: float = 0.9
    temperature: float = 0.7
    max_new_tokens: int | None = 40
    min_new_tokens: int = 0
    num_beams: int = 1
    early_stopping: bool | Literal["never"] = False
    length_penalty: float = 1.0
    no_repeat_ngram_size: int = 0
    force_eos: bool = False
    compound_temperature: bool = False
    top_k: int = 0
    repetition_penalty: float = 1.0
    encoder_no_repeat_ngram_size: int = 0
    renormalize_logits: bool = False
    bad_words_ids: tuple[tuple[int, ...], ...] = ()
    begin_suppress_tokens: tuple[int, ...] = ()


GREEDY = Decoding(top_p=1.0, temperature=0.0, max_new_tokens=None)
"""The decoding of a `plain` model that says nothing about its own."""
