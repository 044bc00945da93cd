"""Corpus BLEU-4. A response's row is its length, the reference's, then matches and n-grams for each order."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from seqknobs.errors import InputError
from seqknobs.metrics.base import Metric, Responses
from seqknobs.metrics.overlap import Overlap, count_shared
from seqknobs.metrics.tokens import Tokens, bleu_tokens, ngrams

_ORDERS = (1, 2, 3, 4)


class CorpusBleu(Metric):
    def reduce(self, sums: np.ndarray, count: float) -> float:
        from sacrebleu.metrics.bleu import BLEU

        length, reference_length, *counts = map(round, sums.tolist())
        return min(BLEU.compute_bleu(counts[:4], counts[4:], length, reference_length, "exp").score / 100, 1.0)


class Bleu(CorpusBleu, Overlap):
    family = "BLEU"

    def compare(self, text: str, reference: str) -> list[int]:
        ours, theirs = bleu_tokens(text), bleu_tokens(reference)
        matches = [0] * len(_ORDERS)
        for order in _ORDERS:
            matches[order - 1] = count_shared(ngrams(ours, order), ngrams(theirs, order))
            if not matches[order - 1]:
                break
        return _row(ours, len(theirs), matches)


class SelfBleu(CorpusBleu):
    """BLEU of each response against a fixed number of the others, since the value grows with that number."""

    title = "Self-BLEU"
    higher_is_better = False

    def __init__(self, references: int = 200, name: str = "self_bleu") -> None:
        if references < 1:
            raise InputError(f"Self-BLEU needs at least one reference, got {references}.")
        self.references, self.name = references, name

    def measure(self, responses: Responses) -> np.ndarray:
        tokens = [bleu_tokens(text) for text in responses.texts]
        # One more than needed: a member leaves itself out of the pool, and any other response leaves out the last.
        drawn = shuffled(responses.texts)[: self.references + 1]
        pool = {n: _count_ngrams(tokens[n]) for n in drawn}
        lengths = Counter(len(tokens[n]) for n in drawn)
        counts_in_pool: dict[Tokens, list[int]] = defaultdict(list)
        for member in pool.values():
            for ngram, count in member.items():
                counts_in_pool[ngram].append(count)
        top_two = {ngram: sorted([0, *counts], reverse=True)[:2] for ngram, counts in counts_in_pool.items()}

        def row(ours: Tokens, left_out: int) -> list[int]:
            counts, matches = _count_ngrams(ours), [0] * len(_ORDERS)
            for ngram in counts.keys() & top_two.keys():
                most, second = top_two[ngram]
                matches[len(ngram) - 1] += min(counts[ngram], second if pool[left_out].get(ngram) == most else most)
            length, gone = len(ours), len(tokens[left_out])
            gaps = [(abs(other - length), other) for other, count in lengths.items() if count > 1 or other != gone]
            return _row(ours, min(gaps, default=(0, 0))[1], matches)

        return np.array([row(ours, n if n in pool else drawn[-1]) for n, ours in enumerate(tokens)])


def shuffled(texts: Sequence[str]) -> list[int]:
    """Positions in a random order that depends on the texts alone. Copies of a text are drawn independently."""
    copies: Counter[str] = Counter()
    keys = []
    for text in texts:
        copies[text] += 1
        keys.append(hashlib.blake2b(f"{copies[text]} {text}".encode(), digest_size=8).digest())
    return sorted(range(len(texts)), key=keys.__getitem__)


def _count_ngrams(tokens: Tokens) -> Counter[Tokens]:
    return Counter([ngram for order in _ORDERS for ngram in ngrams(tokens, order)])


def _row(tokens: Tokens, reference_length: int, matches: list[int]) -> list[int]:
    return [len(tokens), reference_length, *matches, *[max(len(tokens) - order + 1, 0) for order in _ORDERS]]
