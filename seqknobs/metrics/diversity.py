"""What can be counted in the responses alone: length, variety and degeneration."""

import numpy as np

from seqknobs.metrics.base import Metric, Responses, SetMetric
from seqknobs.metrics.tokens import composed, moses_tokens, ngrams, words


class UniqueRate(SetMetric):
    """A response's row is 1 over the number of copies of its text, and then an id of the text."""

    name = "unique_rate"
    title = "Unique"
    higher_is_better = True
    step = 1

    def measure(self, responses: Responses) -> np.ndarray:
        numbers: dict[str, int] = {}
        texts = np.array([numbers.setdefault(composed(text).strip(), len(numbers)) for text in responses.texts])
        return np.column_stack([1 / np.bincount(texts)[texts], texts])

    def shares(self, tally: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Leaving out a group removes a distinct text only if the group has all its copies."""
        texts = tally[:, 2].astype(int)
        some_group = np.zeros(texts.max() + 1, int)
        some_group[texts] = groups
        elsewhere = np.bincount(texts, groups != some_group[texts])[texts] > 0
        return Metric.shares(self, np.where(elsewhere[:, None], [1, 0, 0], tally), groups)


class WordCount(Metric):
    """Counts words or, if `moses`, the cased Moses tokens that Kew and Sennrich count, which include punctuation."""

    def __init__(self, moses: bool = False) -> None:
        self.split = moses_tokens if moses else words
        if moses:
            self.name, self.title = f"{self.name}_moses", f"{self.title} (Moses)"


class Length(WordCount):
    name = "length"
    title = "Length"

    def measure(self, responses: Responses) -> list[int]:
        return [len(self.split(text)) for text in responses.texts]


class Distinct(WordCount):
    name = "dist_1"
    title = "Dist-1"
    higher_is_better = True

    def measure(self, responses: Responses) -> np.ndarray:
        return np.array([len(set(tokens)) / max(len(tokens), 1) for tokens in map(self.split, responses.texts)])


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
