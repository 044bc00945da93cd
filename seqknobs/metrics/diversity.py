"""What can be counted in the responses alone: length, variety and degeneration."""

from collections import Counter

import numpy as np

from seqknobs.metrics.base import Metric, Responses
from seqknobs.metrics.tokens import ngrams, words


class UniqueRate(Metric):
    name = "unique_rate"
    title = "Unique"
    higher_is_better = True

    def measure(self, responses: Responses) -> list[float]:
        copies = Counter(text.strip() for text in responses.texts)
        return [1 / copies[text.strip()] for text in responses.texts]


class Length(Metric):
    name = "length"
    title = "Length"

    def measure(self, responses: Responses) -> list[int]:
        return [len(words(text)) for text in responses.texts]


class Distinct(Metric):
    name = "dist_1"
    title = "Dist-1"
    higher_is_better = True

    def measure(self, responses: Responses) -> np.ndarray:
        return np.array([len(set(tokens)) / max(len(tokens), 1) for tokens in map(words, responses.texts)])


class RepetitionRate(Metric):
    name = "repetition_rate"
    title = "Repetition"
    higher_is_better = False

    def measure(self, responses: Responses) -> list[bool]:
        return [len(set(ngrams(tokens, 3))) < len(tokens) - 2 for tokens in map(words, responses.texts)]


class EmptyRate(Metric):
    name = "empty_rate"
    title = "Empty"
    higher_is_better = False

    def measure(self, responses: Responses) -> list[bool]:
        return [not text.strip() for text in responses.texts]
