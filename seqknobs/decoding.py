"""The settings of decoding. Nothing comes from a model's own generation config."""

import math
from dataclasses import dataclass
from typing import Any

from seqknobs.errors import InputError
from seqknobs.vocabulary import Vocabulary


@dataclass(frozen=True)
class Decoding:
    """How responses are drawn. The defaults are the nucleus sampling of Hazarika et al.

    Args:
        top_p: Sample among the likeliest tokens that together hold this much probability.
        temperature: Divides the log-probabilities. 0 is greedy decoding, or beam search with several beams.
        max_new_tokens: The most tokens to generate, BART's leading BOS included.
        min_new_tokens: EOS is held back until there are this many.
        num_beams: More than 1 gives beam sampling, or beam search at temperature 0.
        early_stopping: End a beam search as soon as `num_beams` responses are finished.
        length_penalty: A finished beam's score is divided by its length to this power.
        no_repeat_ngram_size: Forbid repeating any run of this many tokens. 0 forbids nothing.
        force_eos: Make EOS the last token of a response that reaches `max_new_tokens`.
        compound_temperature: The beam sampling of transformers 4.22, used by Kew & Sennrich, which divides the
            accumulated score by the temperature again at every step.
    """

    top_p: float = 0.9
    temperature: float = 0.7
    max_new_tokens: int = 40
    min_new_tokens: int = 0
    num_beams: int = 1
    early_stopping: bool = False
    length_penalty: float = 1.0
    no_repeat_ngram_size: int = 0
    force_eos: bool = False
    compound_temperature: bool = False

    def __post_init__(self) -> None:
        rules = {
            "top_p": (0 < self.top_p <= 1, "above 0 and at most 1"),
            "temperature": (self.temperature == 0 or 1e-20 <= self.temperature < math.inf, "0, or at least 1e-20"),
            "max_new_tokens": (self.max_new_tokens >= 1, "at least 1"),
            "min_new_tokens": (0 <= self.min_new_tokens <= self.max_new_tokens, "from 0 to `max_new_tokens`"),
            "num_beams": (self.num_beams >= 1, "at least 1"),
            "length_penalty": (math.isfinite(self.length_penalty), "finite"),
            "no_repeat_ngram_size": (self.no_repeat_ngram_size >= 0, "at least 0"),
        }
        for name, (holds, rule) in rules.items():
            if not holds:
                raise InputError(f"`{name}` is {getattr(self, name)}, but must be {rule}.")

    def for_transformers(self, vocabulary: Vocabulary, start: int) -> dict[str, Any]:
        """The same as a generation config, which has no way to compound the temperature."""
        config = {
            "decoder_start_token_id": start,
            "pad_token_id": vocabulary.pad,
            "eos_token_id": vocabulary.eos,
            "forced_bos_token_id": vocabulary.prefix[0] if vocabulary.prefix else None,
            "forced_eos_token_id": vocabulary.eos if self.force_eos else None,
            "max_new_tokens": self.max_new_tokens,
            "min_new_tokens": self.min_new_tokens,
            "no_repeat_ngram_size": self.no_repeat_ngram_size,
            "num_beams": self.num_beams,
            "do_sample": self.temperature > 0,
        }
        sampling = {"temperature": float(self.temperature), "top_p": self.top_p, "top_k": 0}
        beams = {"early_stopping": self.early_stopping, "length_penalty": self.length_penalty}
        return config | (sampling if self.temperature else {}) | (beams if self.num_beams > 1 else {})
