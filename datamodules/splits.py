"""Named splits of examples, from Topical-Chat, a folder of example files, or one such file."""

import fnmatch
import re
from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from functools import cached_property
from itertools import chain
from pathlib import Path

from seqknobs.datamodules.conversations import with_conversations, without_closing_turns
from seqknobs.datamodules.division import divide, training_part_by_ids
from seqknobs.datamodules.earlier_runs import training_data
from seqknobs.datamodules.topical_chat import CLONE_FOLDERS, TopicalChat, clone_splits
from seqknobs.errors import InputError, check_at_least
from seqknobs.files.reading import RECORD_SUFFIXES, SOURCE, read_records
from seqknobs.logs import log
from seqknobs.text.examples import Example, given, keys_in, record_of, split_speaker
from seqknobs.text.sentences import clean_questions

_OTHER_NAMES = {"valid": ("valid_freq", "validation", "val", "dev"), "test": ("test_freq",)}
_SHARD = re.compile(r"(.+?)(?:-\d{5}-of-(\d{5})(?:-[0-9a-f]+)?)?")  # as the Hugging Face hub names them
_SHORTEST_QUESTION = 6


class Splits:
    """The data at `root`, or with no root the official Topical-Chat. Nothing is read until a split is asked for."""

    def __init__(self, root: str | Path | None) -> None:
        self._origin = "Topical-Chat" if root is None else str(root)
        self._source = _source_at(root)
        self._loaded: dict[str, tuple[list[Example], str]] = {}
        self._grouped: dict[str, list[Example]] = {}
        self._trained: set[str] = set()
        self._unrecorded: list[str] = []

    def read(self, split: str) -> list[Example]:
        return self._load(split)[0]

    def reported(self, pattern: str, limit: int | None = None, skip_closing_turns: int = 0) -> list[Example]:
        """The examples to report on, each with its conversation where the turns show it."""
        examples = []
        for name in self.matching(pattern):
            if name not in self._grouped:
                self._grouped[name] = with_conversations(self.read(name))
            examples += spread(without_closing_turns(self._grouped[name], skip_closing_turns), limit)
        return examples

    def unseen_by(self, models: Mapping[str, str | None]) -> "Splits":
        """A view of this data for evaluating `models`, which maps their paths to their `ModelSpec.trained_on`.

        In a single file, `valid` and `test` then leave out what any of them trained on. A user's own splits stay whole.
        """
        view, one_file = copy(self), isinstance(self._source, _OneFile)
        records = {m: self.recovered_record(m) if r is None and one_file else r for m, r in models.items()}
        view._trained = self._trained.union(*map(keys_in, records.values()))
        view._unrecorded = [model for model, record in records.items() if record is None and not self._trained]
        if one_file and view._trained != self._trained:
            view._loaded = {name: loaded for name, loaded in self._loaded.items() if name == "train"}
            view._grouped = {}
        return view

    def after_training(self) -> "Splits":
        """A view of this data for evaluating a model that trained on its training split."""
        return self.unseen_by({"": record_of(self.read("train"))}) if isinstance(self._source, _OneFile) else self

    def recovered_record(self, model: str) -> str | None:
        """`ModelSpec.trained_on` for a model that was saved without it, or None if its run's data is not found."""
        record = None
        for path in training_data(model, Path(self._origin).expanduser()):
            with suppress(InputError):
                source = _source_at(path)
                one_file = isinstance(source, _OneFile)
                examples = training_part_by_ids(source.load("all")[0]) if one_file else Splits(path).read("train")
                record = record_of(examples, record)
        return record

    def training_notes(self, pattern: str, examples: list[Example]) -> list[str]:
        """A report's notes on how `examples`, from the splits `pattern`, overlap the training data."""
        trained, where, notes = self._trained, "the model's training data", []
        if isinstance(self._source, _OneFile):
            names, whole = self.matching(pattern), len(self._source.examples)
            if "test" in names and (left_out := whole - len(self.read("test"))):
                notes.append(
                    f"Left out {left_out:,} of the {whole:,} examples of {self._origin}, which the model trained on. "
                    "The rest include any that it was validated on."
                )
            for model in self._unrecorded if {"test", "all"} & set(names) else ():
                notes.append(
                    f"{model} was saved with no record of its training data, and its run's config.yaml or data is "
                    f"gone. If it trained on {self._origin}, report on the split valid."
                )
        elif not trained and isinstance(self._source, _Folder) and "train" in self._source.names:
            with suppress(InputError):  # A fault in a file that is not in use is no reason to stop.
                trained, where = {e.content_key for e in self._source.load("train")[0]}, "the split train"
        return notes + overlap_note(examples, pattern, trained, where)

    def matching(self, pattern: str) -> list[str]:
        """The splits that a name, or a pattern such as `test*`, stands for."""
        return fnmatch.filter(self._source.names, pattern) or [self._resolve(pattern)]

    def describe(self, split: str) -> str:
        """One line with the split's name, its size and where its knowledge comes from."""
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
        found = dict.fromkeys(question for text in dict.fromkeys(texts) for question in clean_questions(text))
        return [question for question in found if len(question.split()) >= _SHORTEST_QUESTION]

    def _load(self, split: str) -> tuple[list[Example], str]:
        name = self._resolve(split)
        if name not in self._loaded:
            examples, remark = self._source.load(name)
            if self._trained and isinstance(self._source, _OneFile) and name in ("valid", "test"):
                examples, remark = self._unseen(name, examples, remark)
            if not examples:
                raise self._refusal(f"The split {name!r} of {self._origin} has no examples")
            description = f"{name}: {len(examples):,} example{'s' * (len(examples) > 1)}, {remark}"
            if dialogues := [example for example in examples if example.turns is not None]:
                description += f" ({sum(not example.knowledge for example in dialogues):,} with no knowledge)"
            log.info(description)
            self._loaded[name] = examples, description
        return self._loaded[name]

    def _unseen(self, split: str, examples: list[Example], remark: str) -> tuple[list[Example], str]:
        unseen = [example for example in examples if example.content_key not in self._trained]
        if not unseen:
            raise InputError(
                f"The model trained on every example of the split {split} of {self._origin}. Give other data or, to "
                "report on training examples all the same, name the split `train` or `all`."
            )
        left_out = len(examples) - len(unseen)
        return unseen, remark + f" less the {left_out:,} that the model trained on" * bool(left_out)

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
    check_at_least(1, "limit", limit)
    count = min(limit or len(examples), len(examples))
    return [examples[n * len(examples) // count] for n in range(count)]


def overlap_note(examples: list[Example], split: str, others: set[str], where: str) -> list[str]:
    """A sentence on how many of `examples` have a content key among `others`, unless there are none."""
    shared = sum(example.content_key in others for example in examples) if others else 0
    return [f"The split {split} overlaps {where}: {shared:,} of {len(examples):,} inputs are in both."] * bool(shared)


class _Folder:
    def __init__(self, root: Path) -> None:
        self._files: dict[str, list[tuple[Path, int]]] = {}
        for path in (paths := sorted(root.glob("[!.]*"))):
            if path.suffix.lower() in RECORD_SUFFIXES and (name := _SHARD.fullmatch(path.stem)):
                self._files.setdefault(name[1], []).append((path, int(name[2] or 1)))
        for path in paths:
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
    names = ("train", "valid", "test", "all")

    def __init__(self, path: Path) -> None:
        self._path = path

    def load(self, split: str) -> tuple[list[Example], str]:
        if split in ("test", "all"):
            return self.examples, f"the whole of {self._path}"
        train, valid = self._division
        return train if split == "train" else valid, f"from a 90/10 division of {self._path}"

    @cached_property
    def examples(self) -> list[Example]:
        examples = _read_examples(self._path)
        if not examples:
            raise InputError(f"{self._path} has no examples.")
        return examples

    @cached_property
    def _division(self) -> tuple[list[Example], list[Example]]:
        return divide(self.examples, self._path)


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
    for place, record in chain.from_iterable(map(read_records, paths)):
        found = Example.all_of(record, place)
        for example in found if given(record, "id") not in (None, "") else ():
            if places.setdefault(example.id, place) != place:
                raise InputError(f"{place}: the id {example.id!r:.60} is already used at {places[example.id]}.")
        examples += found
        too_short += not found
    if too_short:
        log.warning("%s: dropped %s dialogue(s) with fewer than two turns.", paths[0], f"{too_short:,}")
    return examples
