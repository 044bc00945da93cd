"""The knobs of Hazarika et al., §3 and §7.1, and guidance, as settings. `KnobTables` turns them into tensors."""

import math
import os
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Literal

import numpy as np

from seqknobs.errors import InputError
from seqknobs.files.limits import PHRASE_CHARACTERS, PHRASE_FILE_BYTES, PHRASES
from seqknobs.files.reading import read_lines
from seqknobs.model.variant import Layers
from seqknobs.text.batch import FIRST_NAMED, Batch

Schedule = float | dict[int, float]
"""A number, or a mapping from steps to numbers, which is linear between those steps and level outside them."""

TRAINING_QUESTIONS = "training_questions"
PRETRAINED = "pretrained"
_NOT_PLAIN_TEXT = (".json", ".jsonl", ".ndjson", ".parquet", ".yaml", ".yml", ".csv", ".tsv", ".xlsx", ".rtf")


def values_at(schedule: Schedule, steps: np.ndarray) -> np.ndarray:
    points = sorted(schedule.items()) if isinstance(schedule, Mapping) else [(0, schedule)]
    return np.interp(steps, [step for step, _ in points], [value for _, value in points])


def _values(schedule: Schedule) -> set[float]:
    return set(schedule.values()) if isinstance(schedule, Mapping) else {schedule}


def _is(kind: type, value: Any) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def _check_schedule(schedule: Schedule, what: str) -> None:
    points = schedule if isinstance(schedule, Mapping) else {0: schedule}
    if not points or not all(_is(Integral, step) and step >= 0 for step in points):
        raise InputError(f"{what} is {schedule!r}, but a schedule maps steps from 0 on to numbers: {{0: 0, 10: 5}}.")
    for value in points.values():
        if not _is(Real, value):
            raise InputError(f"{what} is {value!r}, but must be a number or a schedule such as {{0: 0, 10: 5}}.")
        if not 0 <= float(value) < math.inf:
            raise InputError(f"{what} is {value}, but must be finite and not negative.")


@dataclass(frozen=True)
class Code:
    """Context augmentation (§3.3): the mean encoding of some phrases, put before the encoded input.

    Args:
        phrases: A list, the path of a file with one on each line, or `training_questions`.
        bias: The attention bias on the code: a number or a schedule.
        encoder: The model that encodes the phrases: a name, a path or `pretrained`. The default is the steered one.
        steps: The bias holds for this many steps, and is 1 after them.
        sample: Draw this many of the phrases, anew for each seed.
        masked_mean: Leave padding out of the encoding and the mean. The papers leave it in.
    """

    phrases: list[str] | str
    bias: Schedule = 1.0
    encoder: str | None = None
    steps: int | None = None
    sample: int | None = None
    masked_mean: bool = False

    def __post_init__(self) -> None:
        _check_schedule(self.bias, "The code's bias")
        for name in ("steps", "sample"):
            if (count := getattr(self, name)) is not None and not (_is(Integral, count) and count >= 1):
                raise InputError(f"The code's `{name}` is {count!r}, but must be at least 1, and whole.")
        if (self.sample or 0) > PHRASES:
            raise InputError(f"The code's `sample` is {self.sample:,}, but the limit is {PHRASES:,}.")
        if not isinstance(self.phrases, str | Path):
            self._check_phrases()

    def _check_phrases(self) -> None:
        phrases = self.phrases if isinstance(self.phrases, Sequence) else ()
        if not phrases or not all(isinstance(phrase, str) and phrase.strip() for phrase in phrases):
            raise InputError(f"A code needs phrases, each a text that is not empty, but got {self.phrases!r:.80}.")
        if len(phrases) < (self.sample or 0):
            raise InputError(f"The code's `sample` is {self.sample}, but there are {len(phrases)} phrases.")
        if self.sample:
            return  # Only those that are drawn get encoded.
        if len(phrases) > PHRASES:
            raise InputError(f"The code has {len(phrases):,} phrases, but the limit is {PHRASES:,}. Set its `sample`.")
        if len(longest := max(phrases, key=len)) > PHRASE_CHARACTERS:
            raise InputError(f"The phrase {longest[:40]!r}... is over the limit of {PHRASE_CHARACTERS:,} characters.")

    def listed(self, questions: Callable[[], list[str]] | None = None) -> "Code":
        """This code with its phrases read into a list. `questions` returns the training split's questions."""
        if not isinstance(self.phrases, str | Path):
            return self
        if self.phrases != TRAINING_QUESTIONS:
            phrases = _read_phrases(self.phrases)
        elif questions is None:
            raise InputError(f"`{TRAINING_QUESTIONS}` needs a data set. From Python, give the phrases as a list.")
        else:
            phrases = questions()
        if len(phrases) < (self.sample or 1):
            raise InputError(f"The code needs {self.sample or 1} phrases, but {self.phrases} has {len(phrases)}.")
        return replace(self, phrases=phrases)

    def drawn(self, seed: int) -> "Code":
        """This code with only the phrases that `seed` draws."""
        code = self.listed()
        if not code.sample:
            return code
        return replace(code, phrases=random.Random(seed).sample(code.phrases, code.sample), sample=None)


def _read_phrases(name: str) -> list[str]:
    path = Path(name).expanduser()
    if not os.path.exists(path):  # noqa: PTH110, since `Path.exists` raises for a phrase too long to be a file's name.
        raise InputError(f"There is no phrase file {name}. If it is a phrase, put it in a list.")
    if path.suffix.lower() in _NOT_PLAIN_TEXT:
        raise InputError(f"{path}: a phrase file is plain text with one phrase on each line, such as phrases.txt.")
    lines = list(read_lines(path, PHRASE_FILE_BYTES))
    for number, line in enumerate(lines, 1):
        if len(line) > PHRASE_CHARACTERS:
            raise InputError(f"{path}, line {number}: over the limit of {PHRASE_CHARACTERS:,} characters for a phrase.")
    return [line for line in lines if line]


@dataclass(frozen=True)
class Mix:
    """Decoder mixing (§3.2) or self-attention mixing (§7.1.2) with one other model.

    Args:
        model: A hub name, a path, or `pretrained` for the model that the steered one was fine-tuned from.
        weight: The other model's share. The steered model has what the mixes leave.
        layers: Where to mix: numbers from 0, or `all`, `top`, `bottom` or `alternate`.
        part: Mix whole layers, or only their self-attention.
    """

    model: str
    weight: float = 0.5
    layers: Layers = "all"
    part: Literal["layer", "self_attention"] = "layer"

    def __post_init__(self) -> None:
        if not (_is(Real, self.weight) and 0 <= self.weight <= 1):
            raise InputError(f"The weight of {self.model} is {self.weight!r}, but must be from 0 to 1.")
        if self.part not in ("layer", "self_attention"):
            raise InputError(f"A mix's `part` is {self.part!r}, but must be `layer` or `self_attention`.")


@dataclass(frozen=True)
class Knobs:
    """How to steer. With no arguments, nothing is steered.

    Args:
        bias: For each segment's name, what its cross-attention is multiplied by: a number or a schedule.
        code: Context augmentation.
        mix: One or more other decoders to mix in.
        guidance: How far to push on, away from the unsteered distribution: a number or a schedule.
        layers: Where the biases apply: numbers from 0, or `all`, `top`, `bottom` or `alternate`.
        self_bias: Self-attention falls linearly to 0 over this many preceding steps, or if true over all of them.
    """

    bias: dict[str, Schedule] = field(default_factory=dict)
    code: Code | None = None
    mix: Mix | list[Mix] | None = None
    guidance: Schedule = 0.0
    layers: Layers = "all"
    self_bias: bool | int = False

    def __post_init__(self) -> None:
        if not isinstance(self.bias, Mapping):
            raise InputError(f"`bias` is {self.bias!r}, but must map segments to numbers, as in {{'knowledge': 5}}.")
        for segment, schedule in self.bias.items():
            _check_schedule(schedule, f"The bias on {segment}")
        _check_schedule(self.guidance, "`guidance`")
        if not isinstance(self.self_bias, Integral) or self.self_bias < 0:
            raise InputError(f"`self_bias` is {self.self_bias!r}, but must be true, false or a count, not negative.")
        if not isinstance(self.code, Code | None):
            raise InputError(f"`code` is {self.code!r:.60}, but must be a Code, as in Code(['Do you like']).")
        mixes = self.mix if isinstance(self.mix, list | tuple) else [self.mix]
        if self.mix is not None and not all(isinstance(mix, Mix) for mix in mixes):
            raise InputError(f"`mix` is {self.mix!r:.60}, but must be a Mix or a list of them.")

    @property
    def mixes(self) -> list[Mix]:
        return [mix for mix in ([self.mix] if isinstance(self.mix, Mix) else self.mix or []) if mix.weight]

    @property
    def idle_knob(self) -> str | None:
        """What is wrong, if a knob is set that works only together with another one, which is not."""
        biased = bool(self.bias or self.code or self.self_bias)
        if any(_values(self.guidance)) and not (biased or self.mix):
            return "`guidance` strengthens the other knobs, but none is set. Add a `bias`, a `code` or a `mix`."
        if self.layers != "all" and not biased:
            return "`layers` says where the biases apply, but there is none. Add one, or give a mix its own `layers`."
        return None

    def examples_missed(self, batch: Batch) -> dict[str, int]:
        """For each knob that misses some examples, such as `bias on title`, their number.

        Raises InputError for a knob that acts on no example at all.
        """
        if self.idle_knob:
            raise InputError(self.idle_knob)
        missed = {}
        for name, schedule in self.bias.items():
            if name not in batch.segment_names:
                raise InputError(f"Unknown segment {name!r}. The input has: {', '.join(batch.segment_names)}.")
            segment = FIRST_NAMED + batch.segment_names.index(name)
            has_text = (batch.segments == segment) & (batch.input_ids != batch.pad)
            count = 0 if _values(schedule) == {1} else int((~has_text.any(1)).sum())
            if 0 < count == len(batch):
                raise InputError(
                    f"The bias on {name} acts on no example: that segment is empty, or was cut off to fit the layout. "
                    "Give it some text, or drop the bias."
                )
            if count:
                missed[f"bias on {name}"] = count
        return missed

    def notes(self, batch: Batch) -> list[str]:
        """`examples_missed` as sentences, for a log or a report."""
        return [
            f"The {knob} misses {count:,} of {len(batch):,} examples, in which that segment is absent or empty."
            for knob, count in self.examples_missed(batch).items()
        ]

    def listed(self, questions: Callable[[], list[str]]) -> "Knobs":
        return replace(self, code=self.code and self.code.listed(questions))

    def drawn(self, seed: int) -> "Knobs":
        return replace(self, code=self.code and self.code.drawn(seed))
