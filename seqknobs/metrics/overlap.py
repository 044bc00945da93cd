"""Word overlap with the human response (r) or the knowledge (k): unigram F1, and a faster ROUGE than rouge-score's."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Literal

import numpy as np

from seqknobs.metrics.base import Metric, Responses
from seqknobs.metrics.tokens import Tokenization, TokenKind, Tokens

_SUFFIXES = {"target": "r", "knowledge": "k"}
_ARTICLES = frozenset({"a", "an", "the"})


class Overlap(Metric):
    family: str
    higher_is_better = True
    tokens: TokenKind | None = "rouge"

    def __init__(self, against: Literal["target", "knowledge"] = "target") -> None:
        self.needs = self.against = against
        self.title = f"{self.family}-{_SUFFIXES[against]}"
        self.name = self.title.lower().replace("-", "_")

    def measure(self, responses: Responses) -> np.ndarray:
        pairs = zip(responses.texts, getattr(responses, self.against), strict=True)
        return np.array([self.compare(*(self.split(side, responses.tokenization) for side in pair)) for pair in pairs])

    def split(self, text: str, tokenization: Tokenization) -> Tokens:
        return tokenization.bleu_tokens(text) if self.tokens == "bleu" else tokenization.rouge_tokens(text)

    @abstractmethod
    def compare(self, response: Tokens, reference: Tokens) -> float | Sequence[float]: ...


class Rouge1(Overlap):
    family = "ROUGE-1"

    def compare(self, response: Tokens, reference: Tokens) -> float:
        return _f_measure(count_shared(response, reference), response, reference)


class F1(Rouge1):
    """Unigram F1 as dialogue papers report it: without case, punctuation or, in English, articles."""

    family = "F1"

    def split(self, text: str, tokenization: Tokenization) -> Tokens:
        tokens = tokenization.rouge_tokens(text)
        return tuple([word for word in tokens if word not in _ARTICLES]) if tokenization.english else tokens


class RougeL(Overlap):
    family = "ROUGE-L"

    def compare(self, response: Tokens, reference: Tokens) -> float:
        return _f_measure(_longest_common_subsequence(response, reference), response, reference)


def count_shared(response: Iterable[Hashable], reference: Iterable[Hashable]) -> int:
    """The size of the intersection of two multisets."""
    left, right = Counter(response), Counter(reference)
    return sum([min(left[item], right[item]) for item in left.keys() & right.keys()])


def _f_measure(matches: int, response: Sequence[str], reference: Sequence[str]) -> float:
    return 2 * matches / (len(response) + len(reference)) if matches else 0.0


def _longest_common_subsequence(response: Tokens, reference: Tokens) -> int:
    """The LCS's length, bit-parallel: one integer holds a row of the usual table, with a 0 where the row rises."""
    places: dict[str, int] = {}
    for place, word in enumerate(reference):
        places[word] = places.get(word, 0) | 1 << place
    row = ones = (1 << len(reference)) - 1
    for word in response:
        matched = row & places.get(word, 0)
        row = ((row + matched) | (row - matched)) & ones
    return len(reference) - row.bit_count()
