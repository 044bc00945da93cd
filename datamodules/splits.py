"""Named splits of examples, from Topical-Chat, a folder of example files, or one such file."""

import fnmatch
import hashlib
import logging
import re
from collections import Counter
from functools import cached_property
from itertools import chain
from pathlib import Path

from datamodules.parallel_text import SOURCE, read_pairs
from datamodules.topical_chat import CLONE_FOLDERS, TopicalChat, clone_splits
from seqknobs.errors import InputError
from seqknobs.examples import Example, given, split_speaker
from seqknobs.files import read_records
from seqknobs.sentences import is_question, split_sentences

log = logging.getLogger("seqknobs")

_OTHER_NAMES = {"valid": ("valid_freq", "validation", "val", "dev"), "test": ("test_freq",)}
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".parquet")
_SHARD = re.compile(r"(.+?)(?:-\d{5}-of-(\d{5})(?:-[0-9a-f]+)?)?")  # as the Hugging Face hub names them
_HELD_OUT_SHARE = 0.1
_SHORTEST_QUESTION = 6


class Splits:
    """The data at `root`, or with no root the official Topical-Chat. Nothing is read until a split is asked for."""

    def __init__(self, root: str | Path | None) -> None:
        self._origin = "Topical-Chat" if root is None else str(root)
        self._source = _source_at(root)
        self._loaded: dict[str, tuple[list[Example], str]] = {}

    def read(self, split: str) -> list[Example]:
        return self._load(split)[0]

    def matching(self, pattern: str) -> list[str]:
        """The splits that a name, or a pattern such as `test*`, stands for."""
        return fnmatch.filter(self._source.names, pattern) or [self._resolve(pattern)]

    def describe(self, split: str) -> str:
        """One line: the split's own name, its size, and which knowledge it has."""
        return self._load(split)[1]

    def questions(self) -> list[str]:
        """The training split's distinct questions of six words or more, from which control codes are drawn."""
        return self._questions

    @cached_property
    def _questions(self) -> list[str]:
        with_history = isinstance(self._source, _OneFile)
        texts: list[str] = []
        for example in self.read("train"):
            if with_history:
                texts += (split_speaker(turn)[1] for turn in example.turns or ())
            texts.append(example.target or "")
        sentences = dict.fromkeys(sentence for text in dict.fromkeys(texts) for sentence in split_sentences(text))
        return [text for text in sentences if is_question(text) and len(text.split()) >= _SHORTEST_QUESTION]

    def _load(self, split: str) -> tuple[list[Example], str]:
        name = self._resolve(split)
        if name not in self._loaded:
            examples, remark = self._source.load(name)
            if not examples:
                raise self._refusal(f"The split {name!r} of {self._origin} has no examples")
            description = f"{name}: {len(examples):,} example{'s' * (len(examples) > 1)}, {remark}"
            if dialogues := [example for example in examples if example.turns is not None]:
                description += f" ({sum(not example.knowledge for example in dialogues):,} with no knowledge)"
            log.info(description)
            self._loaded[name] = examples, description
        return self._loaded[name]

    def _resolve(self, split: str) -> str:
        if isinstance(self._source, _OneFile):
            matches = [name for name in self._source.names if split.startswith(name)]
        else:
            matches = [name for name in (split, *_OTHER_NAMES.get(split, ())) if name in self._source.names]
        if not matches:
            raise self._refusal(f"{self._origin} has no split {split!r}")
        return matches[0]

    def _refusal(self, problem: str) -> InputError:
        return InputError(f"{problem}. Its splits are: {', '.join(self._source.names)}.")


def spread(examples: list[Example], limit: int | None) -> list[Example]:
    """At most `limit` examples at even distances, since the first ones would all come from a few conversations."""
    if limit is not None and limit < 1:
        raise InputError(f"`limit` is {limit}, but must be at least 1.")
    count = min(limit or len(examples), len(examples))
    return [examples[n * len(examples) // count] for n in range(count)]


class _Folder:
    def __init__(self, root: Path) -> None:
        self._files: dict[str, list[tuple[Path, int]]] = {}
        for path in sorted(root.glob("[!.]*")):
            if path.suffix.lower() in _SUFFIXES and (name := _SHARD.fullmatch(path.stem)):
                self._files.setdefault(name[1], []).append((path, int(name[2] or 1)))
        for path in sorted(root.glob("[!.]*")):
            if path.suffix.lower() == SOURCE:
                self._files.setdefault(path.stem, [(path, 1)])
        self.names = sorted(self._files)

    def load(self, split: str) -> tuple[list[Example], str]:
        (first, shards), *others = self._files[split]
        misfits = [path for path, count in others if count != shards or path.suffix.lower() != first.suffix.lower()]
        if misfits := misfits or [path for path, _ in others[shards - 1 :]]:
            raise InputError(f"{first} and {misfits[0]} are both the split {split!r}. Rename one of them.")
        if len(others) + 1 < shards:
            raise InputError(f"{first} is one of {shards} files, but the folder has only {len(others) + 1} of them.")
        examples = _read_examples(*(path for path, _ in self._files[split]))
        return examples, f"as given in {first}" + f" and {len(others)} more" * bool(others)


class _OneFile:
    names = ("train", "valid", "test")

    def __init__(self, path: Path) -> None:
        self._path = path

    def load(self, split: str) -> tuple[list[Example], str]:
        if split == "test":
            return self._examples, f"the whole of {self._path}, train and valid included"
        train, valid = self._division
        return train if split == "train" else valid, f"from a 90/10 division of {self._path}"

    @cached_property
    def _examples(self) -> list[Example]:
        examples = _read_examples(self._path)
        if not examples:
            raise InputError(f"{self._path} has no examples.")
        return examples

    @cached_property
    def _division(self) -> tuple[list[Example], list[Example]]:
        examples = self._examples
        if len({example.id for example in examples}) == 1:
            log.warning("%s has only one distinct example, so train and valid are the same.", self._path)
            return examples, examples
        groups = [example.conversation or example.id for example in examples]
        if len(set(groups)) == 1:
            log.warning("%s has only one conversation, so train and valid each get a part of it.", self._path)
            groups = [example.id for example in examples]
        held_out = _held_out(groups)
        train = [example for example, group in zip(examples, groups, strict=True) if group not in held_out]
        valid = [example for example, group in zip(examples, groups, strict=True) if group in held_out]
        return train, valid


def _held_out(groups: list[str]) -> set[str]:
    """Groups that hold about a tenth of the examples: at least one, never all, and the same in any order."""
    sizes = Counter(groups)
    ranked = sorted(sizes, key=lambda group: hashlib.blake2b(group.encode()).digest())
    room = _HELD_OUT_SHARE * len(groups)
    held_out = set()
    for group in ranked:
        if sizes[group] <= room:
            held_out.add(group)
            room -= sizes[group]
    return held_out or {min(ranked, key=sizes.__getitem__)}


def _source_at(root: str | Path | None) -> TopicalChat | _Folder | _OneFile:
    if root is None:
        return TopicalChat(None)
    path = Path(root).expanduser()
    if root == "" or not path.exists():
        raise InputError(f"The data path {str(root)!r} does not exist.")
    folder = (path if path.is_dir() else path.parent).resolve()
    if path.suffix.lower() != ".jsonl" and folder.name in CLONE_FOLDERS and (folder.parent / "reading_sets").is_dir():
        raise InputError(f"{path} is only a part of a Topical-Chat clone. Give the clone itself, {folder.parent}.")
    if not path.is_dir():
        return _OneFile(path)
    source = TopicalChat(path) if clone_splits(path) else _Folder(path)
    if not source.names:
        raise InputError(
            f"{path} holds no data: expected a Topical-Chat clone, with conversations/<split>.json, "
            "or example files such as train.jsonl."
        )
    return source


def _read_examples(*paths: Path) -> list[Example]:
    examples: list[Example] = []
    places: dict[str, str] = {}
    too_short = 0
    files = (read_pairs(path) if path.suffix.lower() == SOURCE else read_records(path) for path in paths)
    for place, record in chain.from_iterable(files):
        found = Example.all_of(record, place)
        for example in found if given(record, "id") not in (None, "") else ():
            if places.setdefault(example.id, place) != place:
                raise InputError(f"{place}: the id {example.id!r:.60} is already used at {places[example.id]}.")
        examples += found
        too_short += not found
    if too_short:
        log.warning("%s: dropped %s dialogue(s) with fewer than two turns.", paths[0], f"{too_short:,}")
    return examples
