"""The pre-training corpus: blocks of whole sentences, prepared once on all cores and then memory-mapped."""

import hashlib
import json
import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import astuple, dataclass
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import joblib
import numpy as np
from tqdm import tqdm

from seqknobs.datamodules.books import Source, clean
from seqknobs.errors import InputError
from seqknobs.files.reading import read_json, read_text
from seqknobs.files.writing import cache_folder, make_once, scratch_folder, writing
from seqknobs.logs import log
from seqknobs.text.characters import check_inputs
from seqknobs.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from torch import Tensor

    from seqknobs.datamodules.noise import Blocks


_VERSION = 1  # Raise it with any change to packing, so that older caches are not reused.
_CLEANING_VERSION = 2  # Raise it with any change to cleaning. A corpus whose clean text stays the same keeps its key.
_CHUNK_CHARACTERS = 500_000
_SAMPLE_CHARACTERS = 10_000_000
_CHECKED_CHARACTERS = 200_000


class Split:
    """A split's blocks, one after another. `codes` has twice each token's id, plus one if it opens a sentence."""

    def __init__(self, stem: Path, width: int, dtype: str) -> None:
        self.stem, self.width = stem, width
        self.codes = np.memmap(stem.with_suffix(".codes"), dtype, mode="r")
        self.bounds = np.memmap(stem.with_suffix(".bounds"), np.int64, mode="r")

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __reduce__(self) -> tuple[type, tuple[Path, int, str]]:
        # Pickling a memory map would copy the whole corpus into each loader process.
        return Split, (self.stem, self.width, self.codes.dtype.name)

    def take(self, indices: "Tensor") -> "Blocks":
        """The blocks at `indices`, as [batch, width] tensors on the CPU."""
        import torch  # Imported here, so that the processes that prepare a corpus start without it.

        from seqknobs.datamodules.noise import ABSENT, Blocks

        rows = indices.numpy(force=True)[..., None]
        places = self.bounds[:-1][rows] + np.arange(self.width)
        present = places < self.bounds[1:][rows]
        codes = self.codes.take(places, mode="clip").astype(np.int64)
        ids, sentences = codes >> 1, (codes & 1).cumsum(-1) - 1
        return Blocks(*(torch.from_numpy(np.where(present, values, ABSENT)) for values in (ids, sentences)))


class Corpus:
    """A prepared corpus. `key` is a hash of its cleaned text and its settings."""

    def __init__(self, folder: Path) -> None:
        summary = read_json(folder / "summary.json")
        self.key = folder.name
        self.vocabulary = Vocabulary(**read_json(folder / "vocabulary.json"))
        self.dropped: dict[str, int] = summary["dropped"]
        self.train = Split(folder / "train", summary["width"], summary["dtype"])
        self.valid = Split(folder / "valid", summary["width"], summary["dtype"])

    @classmethod
    def prepare(
        cls,
        source: str | Path,
        vocabulary: Vocabulary | None = None,
        vocabulary_size: int = 4096,
        block_tokens: int = 256,
        held_out: int | float = 0.02,
        limit: int | None = None,
    ) -> "Corpus":
        """Prepares a corpus, or reopens it from the cache.

        Args:
            source: A folder of .txt files, a file of records with a `text` field, or a `datasets` name.
            vocabulary: A public model's vocabulary. Without one, a BPE is trained on the training documents.
            vocabulary_size: The most tokens in that BPE, not counting its sentinels.
            block_tokens: The most tokens in a block, counting the vocabulary's prefix and suffix.
            held_out: The documents kept for validation: a count, or a share below 1.
            limit: Read only this many documents.
        """
        settings = _Settings(vocabulary.describe() if vocabulary else vocabulary_size, block_tokens, held_out)
        if limit is not None and limit < 2:
            raise InputError(f"`limit` must leave a document to train on and one to hold out, but is {limit}.")
        opened, root = Source.of(str(source)), cache_folder() / "corpora"

        def build(pointer: Path) -> None:
            total = opened.count and min(opened.count, limit or opened.count)
            texts = tqdm(islice(opened.documents, limit), "Cleaning", total, unit=" documents", disable=None)
            pointer.write_text(_build(str(source), texts, settings, root))

        def is_ready(pointer: Path) -> bool:
            return pointer.exists() and (root / read_text(pointer)).exists()

        corpus = cls(root / read_text(make_once(_pointer(opened, limit, settings), build, is_ready)))
        dropped = ", ".join(f"{number:,} {cause}" for cause, number in corpus.dropped.items()) or "nothing"
        sizes = f"{len(corpus.train):,} training blocks ({len(corpus.train.codes):,} tokens), {len(corpus.valid):,}"
        log.info("%s: %s held out. Dropped %s.", source, sizes, dropped)
        if len(corpus.train.codes) < len(corpus.train) * corpus.train.width / 4:
            log.warning("%s: blocks are mostly padding, as documents are short. Is each a single sentence?", source)
        return corpus

    @staticmethod
    def key_if_prepared(
        source: str, vocabulary_size: int, block_tokens: int, held_out: int | float, limit: int | None
    ) -> str | None:
        pointer = _pointer(Source.of(source), limit, _Settings(vocabulary_size, block_tokens, held_out))
        return read_text(pointer) if pointer.exists() else None


@dataclass(frozen=True)
class _Settings:
    vocabulary: dict[str, Any] | int
    """A vocabulary's description, or the size of the one to train."""
    block_tokens: int
    held_out: int | float

    def __post_init__(self) -> None:
        if isinstance(self.vocabulary, int) and self.vocabulary < 261:
            raise InputError(f"`vocabulary_size` must fit 256 bytes and 5 control tokens, but is {self.vocabulary}.")
        if self.block_tokens < 8:
            raise InputError(f"`block_tokens` must be at least 8, but is {self.block_tokens}.")
        if not (self.held_out >= 1 if isinstance(self.held_out, int) else 0 < self.held_out < 1):
            raise InputError(f"`held_out` is a count of documents or a share between 0 and 1, but is {self.held_out}.")


def _pointer(source: Source, limit: int | None, settings: _Settings) -> Path:
    """The file that caches a corpus's key until a source file changes, as hashing means reading all the text."""
    return cache_folder() / "corpora" / f"{_hash(_CLEANING_VERSION, source.stamp, limit, astuple(settings))}.key"


def _build(name: str, documents: Iterable[str], settings: _Settings, root: Path) -> str:
    """Reads the source once, into chunks of clean sentences on disk, and packs those. Returns the key."""
    with writing(root), scratch_folder(root) as scratch:
        tasks = ((scratch / str(number), texts) for number, texts in enumerate(_chunks(documents)))
        cleaned = list(_on_all_cores(_clean_chunk, tasks))
        dropped = sum((chunk.dropped for chunk in cleaned), Counter[str]())
        if not any(len(chunk.hashes) for chunk in cleaned):
            raise InputError(f"The corpus {name} has no usable sentence. Dropped: {dict(dropped) or 'nothing'}.")
        hashes = np.concatenate([chunk.hashes for chunk in cleaned])
        last_held_out = _last_held_out(name, hashes, settings.held_out)
        key = _hash(hashlib.blake2b(hashes.data).hexdigest(), astuple(settings))

        def pack(folder: Path) -> None:
            chunks = [(chunk.path, chunk.hashes <= last_held_out) for chunk in cleaned]
            stride = math.ceil(sum(chunk.characters for chunk in cleaned) / _SAMPLE_CHARACTERS)
            folder.mkdir()
            (folder / "vocabulary.json").write_text(json.dumps(_vocabulary(chunks, stride, settings)))
            _write_blocks(name, folder, chunks, settings.block_tokens, dropped)

        return make_once(root / key, pack).name


def _last_held_out(name: str, hashes: np.ndarray, held_out: int | float) -> int:
    """The highest hash that is held out. Choosing by hash is as good as random, and keeps duplicates in one split."""
    distinct = np.unique(hashes)
    wanted = held_out if isinstance(held_out, int) else max(1, round(held_out * len(distinct)))
    if wanted >= len(distinct):
        raise InputError(
            f"The corpus {name} has {len(distinct)} distinct usable document(s): too few to hold out {wanted} "
            "and train on the rest. A document is one file, JSON line or row."
        )
    return distinct[wanted - 1]


def _vocabulary(chunks: list[tuple[Path, np.ndarray]], stride: int, settings: _Settings) -> dict[str, Any]:
    samples = list(_on_all_cores(_sample_chunk, ((*chunk, stride) for chunk in chunks)))
    if not isinstance(settings.vocabulary, int):
        _check_characters(Vocabulary(**settings.vocabulary), samples)
        return settings.vocabulary
    # Masked spans have a token between them, so a block needs at most half as many sentinels as it has tokens.
    return Vocabulary.train(samples, settings.vocabulary, sentinels=settings.block_tokens // 2).describe()


def _check_characters(vocabulary: Vocabulary, samples: list[str]) -> None:
    """Refuses or warns of text that the vocabulary lacks, from which a model would learn to write `<unk>`."""
    words = [word for sample in samples for word in sample[: _CHECKED_CHARACTERS // len(samples) + 1].split()]
    if unknown := check_inputs(vocabulary, [("A sample of the corpus", words)]):
        share = unknown / sum(map(len, words))
        log.warning("About %.2g%% of the corpus's characters are not in the model's vocabulary.", 100 * share)


def _write_blocks(
    name: str, folder: Path, chunks: list[tuple[Path, np.ndarray]], block_tokens: int, dropped: Counter[str]
) -> None:
    vocabulary = _load_vocabulary(folder)
    width, dtype = block_tokens - len(vocabulary.wrap([])), np.min_scalar_type(2 * len(vocabulary) - 1).name
    lengths: dict[str, list[np.ndarray]] = {"train": [], "valid": []}
    packed = _on_all_cores(_pack_chunk, ((*chunk, folder, width, dtype) for chunk in chunks))
    for splits, too_long in tqdm(packed, "Packing", len(chunks), unit=" chunks", disable=None):
        dropped += Counter({"sentences longer than a block": too_long})
        for split, (codes, block_lengths) in splits.items():
            with (folder / f"{split}.codes").open("ab") as file:
                file.write(codes.tobytes())
            lengths[split].append(block_lengths)
    for split, parts in lengths.items():
        bounds = np.concatenate([[0], *parts]).cumsum(dtype=np.int64)
        if len(bounds) == 1:
            raise InputError(f"No sentence in the {split} split of {name} fits in `block_tokens`, {block_tokens}.")
        (folder / f"{split}.bounds").write_bytes(bounds.tobytes())
    (folder / "summary.json").write_text(json.dumps({"width": width, "dtype": dtype, "dropped": dropped}))


@dataclass(frozen=True)
class _Cleaned:
    path: Path
    hashes: np.ndarray
    characters: int
    dropped: Counter[str]


def _clean_chunk(path: Path, texts: list[str]) -> _Cleaned:
    dropped = Counter[str]()
    # Every sentence gets a leading space. Otherwise a model could tell which of the permuted sentences came first.
    documents = [" " + "\n ".join(sentences) for text in texts if (sentences := clean(text, dropped))]
    dropped += Counter({"documents with no usable sentence": len(texts) - len(documents)})
    path.write_text(json.dumps(documents))
    digests = b"".join(hashlib.blake2b(document.encode(), digest_size=8).digest() for document in documents)
    return _Cleaned(path, np.frombuffer(digests, "<u8"), sum(map(len, documents)), dropped)


def _sample_chunk(path: Path, held_out: np.ndarray, stride: int) -> str:
    training = (document for document, held in zip(read_json(path), held_out, strict=True) if not held)
    return "".join([sentence for document in training for sentence in document.split("\n")][::stride])


def _pack_chunk(
    path: Path, held_out: np.ndarray, folder: Path, width: int, dtype: str
) -> tuple[dict[str, tuple[np.ndarray, np.ndarray]], int]:
    """Each split's codes and block lengths, and the number of sentences that fit in no block."""
    sentences: dict[str, list[list[int]]] = {"train": [], "valid": []}
    lengths: dict[str, list[int]] = {"train": [], "valid": []}
    too_long = 0
    for document, held in zip(read_json(path), held_out, strict=True):
        split, room = "valid" if held else "train", 0
        for ids in _load_vocabulary(folder).encode(document.split("\n")):
            if len(ids) > width:
                too_long += 1
                continue
            if len(ids) > room:
                lengths[split].append(0)
            lengths[split][-1] += len(ids)
            room = width - lengths[split][-1]
            sentences[split].append(ids)
    return {split: (_codes(sentences[split], dtype), np.array(lengths[split], np.int32)) for split in lengths}, too_long


def _codes(sentences: list[list[int]], dtype: str) -> np.ndarray:
    codes = 2 * np.fromiter(chain.from_iterable(sentences), dtype)
    codes[np.cumsum([0, *map(len, sentences)])[:-1]] += 1
    return codes


@lru_cache(maxsize=1)
def _load_vocabulary(folder: Path) -> Vocabulary:
    return Vocabulary(**read_json(folder / "vocabulary.json"))


def _chunks(documents: Iterable[str]) -> Iterator[list[str]]:
    chunk, characters = [], 0
    for document in documents:
        chunk.append(document)
        characters += len(document)
        if characters >= _CHUNK_CHARACTERS:
            yield chunk
            chunk, characters = [], 0
    yield chunk


def _on_all_cores(work: Callable[..., Any], tasks: Iterator[tuple[Any, ...]]) -> Iterator[Any]:
    """Results in order, with only a few tasks in memory. A single task runs in this process."""
    first = list(islice(tasks, joblib.cpu_count()))
    one_thread = {"initializer": os.putenv, "initargs": ("TOKENIZERS_PARALLELISM", "false")}
    run = joblib.Parallel(len(first), return_as="generator", batch_size=1, max_nbytes=None, **one_thread)
    return run(joblib.delayed(work)(*task) for task in chain(first, tasks))


def _hash(*values: Any) -> str:
    return hashlib.blake2b(json.dumps([_VERSION, *values], sort_keys=True).encode(), digest_size=12).hexdigest()
