import json
import logging
import os
import pickle
import random
import shutil
import signal
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from types import SimpleNamespace
from unittest.mock import Mock

import pyarrow
import pyarrow.parquet
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from seqknobs.datamodules import corpus as corpus_module
from seqknobs.datamodules.books import clean
from seqknobs.datamodules.corpus import Corpus
from seqknobs.errors import InputError
from seqknobs.files.reading import read_text
from seqknobs.text.vocabulary import Vocabulary
from tests.forks import FORKS, kill, room_for, start, together

WORDS = ["the", "fox", "ran", "over", "café", "quietly", "<mask>", "</s>", "and", "river", "<extra_id_0>"]


def book(number):
    """Sentences that each name their book."""
    chance = random.Random(number)
    return [f"Book{number} {' '.join(chance.choices(WORDS, k=chance.randint(1, 6)))}{end}" for end in ".?!" * 10]


BOOKS = [book(number) for number in range(8)]
TEXTS = [" ".join(sentences) for sentences in BOOKS]
SMALL = {"vocabulary_size": 330, "block_tokens": 48, "held_out": 2}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SEQKNOBS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def folder(tmp_path):
    return write_books(tmp_path / "books", TEXTS)


def write_books(folder, texts):
    folder.mkdir()
    for number, text in enumerate(texts):
        (folder / f"{number}.txt").write_text(text, encoding="utf-8")
    return folder


def contents(split):
    """Each block as a list of its sentences' ids."""
    blocks = split.take(torch.arange(len(split)))
    assert torch.equal(blocks.ids == -1, blocks.sentences == -1)
    return [
        [ids[numbers == n].tolist() for n in range(numbers.max() + 1)] for ids, numbers in zip(*blocks, strict=True)
    ]


def sentences_of(corpus, split):
    return corpus.vocabulary.decode([sentence for block in contents(split) for sentence in block])


def books_of(corpus, split):
    return sorted({int(sentence.split()[0][4:]) for sentence in sentences_of(corpus, split)})


@pytest.mark.parametrize("marker", ["*** {} OF THIS PROJECT", "***{} OF THE PROJECT", "*** {} OF THE PROJECT"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_gutenberg_book_is_unwrapped_and_filtered(marker, newline):
    text = f"""This eBook is free.\n\n{marker.format("START")} GUTENBERG EBOOK FOX ***

Produced by A. Volunteer.

CHAPTER ONE

Mr. Fox ran over
the  _old_ bridge.  "Are you
there?" she asked. "I am."
\x20
* * * 1234.

"Who
goes there?"

End of the Project Gutenberg EBook of Fox.

A note.

{marker.format("END")} GUTENBERG EBOOK FOX ***\n\nThis is the licence."""
    dropped = Counter()
    assert clean(text.replace("\n", newline), dropped) == [
        "Mr. Fox ran over the old bridge.",
        '"Are you there?" she asked.',
        '"I am."',
        '"Who goes there?"',
    ]
    assert dropped == {
        "Gutenberg licences": 1,
        "Gutenberg credits and captions": 1,
        "sentences without final punctuation": 1,
        "sentences of over 70% punctuation and digits": 1,
    }


@pytest.mark.parametrize("repeats", [1, 12], ids=["a sentence a line", "a paragraph a line"])
def test_unwrapped_lines_are_not_joined_to_headings(repeats):
    sentences = ["are you there ?", "i said so .", "he read gutenberg .", "she ran off !"]
    lines = ["chapter one", *(" ".join([sentence] * repeats) for sentence in sentences)]
    lines += ["the end"] * (repeats > 1) + ["`` who ? ''"]
    assert clean("\n".join(lines), Counter()) == [s for s in sentences for _ in range(repeats)] + lines[-1:]


def test_sentences_of_other_scripts_are_kept():
    sentences = ["Лиса бежит.", "狐が走る。", "लोमड़ी दौड़ती है।", "لومڑی دوڑتی ہے۔", "ቀበሮው ይሮጣል።"]
    assert clean("\n".join(sentences), Counter()) == sentences


@given(st.text(alphabet="ab A.?!\"' 1\n\r\t_é。", max_size=80))
def test_cleaning_only_drops_sentences_and_changes_spaces(text):
    sentences = clean(text, Counter())
    remaining = iter("".join(text.split()))
    assert all(character in remaining for character in "".join(sentences).replace(" ", ""))
    assert all(sentence and sentence == " ".join(sentence.split()) for sentence in sentences)


def test_blocks_hold_every_sentence_whole_and_in_order(folder):
    corpus = Corpus.prepare(folder, **SMALL)
    train, valid = books_of(corpus, corpus.train), books_of(corpus, corpus.valid)
    assert len(valid) == 2 and sorted(train + valid) == list(range(8))
    for split, numbers in ((corpus.train, train), (corpus.valid, valid)):
        expected = []
        for number in numbers:
            expected.append([])
            for ids in corpus.vocabulary.encode([f" {sentence}" for sentence in BOOKS[number]]):
                assert len(ids) <= 46 and not corpus.vocabulary.controls.keys() & ids
                if sum(map(len, expected[-1])) + len(ids) > 46:
                    expected.append([])
                expected[-1].append(ids)
        assert contents(split) == expected
        assert sentences_of(corpus, split) == [sentence for number in numbers for sentence in BOOKS[number]]


def test_take_follows_its_indices_and_survives_pickling(folder):
    train = Corpus.prepare(folder, **SMALL).train
    everything, indices = train.take(torch.arange(len(train))), torch.tensor([3, len(train) - 1, 3, 0, -1])
    assert everything.ids.shape == (len(train), 46)
    assert len(pickled := pickle.dumps(train)) < train.codes.nbytes
    assert all(map(torch.equal, pickle.loads(pickled).take(indices), (part[indices] for part in everything)))


def test_the_vocabulary_never_sees_held_out_text(tmp_path):
    words = [letter * 4 for letter in "bcdfg"]
    corpus = Corpus.prepare(write_books(tmp_path / "books", [f"Say {word}. " * 9 for word in words]))
    unlearned = [word for word in words if corpus.vocabulary.id_of(f"Ġ{word}") is None]
    assert set(sentences_of(corpus, corpus.valid)) == {f"Say {word}." for word in unlearned}
    assert corpus.vocabulary.id_of("<extra_id_127>") == len(corpus.vocabulary) - 1


def test_copies_of_a_book_are_held_out_together(tmp_path):
    corpus = Corpus.prepare(write_books(tmp_path / "books", TEXTS * 2), **SMALL | {"held_out": 0.5})
    train, valid = books_of(corpus, corpus.train), books_of(corpus, corpus.valid)
    assert len(valid) == 4 and sorted(train + valid) == list(range(8))


def test_a_given_vocabulary_is_kept_even_with_large_ids(folder):
    described = Vocabulary.train(TEXTS, 330).describe()
    definition = json.loads(described["definition"])
    ids = definition["model"]["vocab"]
    ids |= {f"unused{n}": n for n in range(len(ids), 40_000)}
    ids["."], ids["unused39999"] = 39_999, ids["."]
    vocabulary = Vocabulary(json.dumps(definition), described["roles"])
    corpus = Corpus.prepare(folder, vocabulary, held_out=1)
    assert corpus.vocabulary.describe() == vocabulary.describe()
    assert sentences_of(corpus, corpus.valid) in BOOKS
    assert corpus.valid.take(torch.tensor([0])).ids.max() == 39_999


def test_what_is_dropped_is_counted_and_logged(tmp_path, caplog):
    folder = write_books(tmp_path / "books", [f"{TEXTS[0]} {'fox ' * 60}ran.", f"{TEXTS[1]} The end", TEXTS[2], ""])
    with caplog.at_level(logging.INFO, "seqknobs"):
        corpus = Corpus.prepare(folder, **SMALL)
    causes = [
        "sentences without final punctuation",
        "documents with no usable sentence",
        "sentences longer than a block",
    ]
    assert corpus.dropped == dict.fromkeys(causes, 1)
    assert all(f"1 {cause}" in caplog.text for cause in causes)


def test_a_source_with_a_sentence_a_document_is_warned_of(folder, tmp_path, caplog):
    Corpus.prepare(folder, **SMALL)
    assert "mostly padding" not in caplog.text
    Corpus.prepare(write_books(tmp_path / "rows", BOOKS[0]))
    assert "mostly padding" in caplog.text


def test_every_kind_of_source_gives_the_same_corpus(folder, tmp_path, monkeypatch):
    key = Corpus.prepare(folder, **SMALL).key
    (folder / "more").mkdir()
    (folder / "7.txt").rename(folder / "more" / "7.TXT")
    (folder / "._0.txt").write_bytes(b"\xff")
    assert Corpus.prepare(folder, **SMALL).key == key

    rows = [{"text": text} for text in TEXTS]
    lines = tmp_path / "books.jsonl"
    lines.write_text("\r\n\r\n".join(map(json.dumps, rows)) + "\nnot read", encoding="utf-8-sig")
    assert Corpus.prepare(lines, **SMALL, limit=8).key == key

    lines.write_text("\r".join(map(json.dumps, rows)))
    (array := tmp_path / "my books.JSON").write_text(json.dumps([*rows, {"text": float("nan")}], indent=1))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), table := tmp_path / "books.PARQUET")
    assert [Corpus.prepare(path, **SMALL).key for path in (lines, array, table)] == [key] * 3

    load = Mock(return_value=iter(rows))
    monkeypatch.setitem(sys.modules, "datasets", SimpleNamespace(load_dataset=load))
    assert [Corpus.prepare("owner/name:en", **SMALL).key for _ in range(2)] == [key, key]
    load.assert_called_once_with("owner/name", "en", split="train", streaming=True)
    load.side_effect = FileNotFoundError("no such data set")
    with pytest.raises(InputError, match=r"'owner/typo'.*no such data set"):
        Corpus.prepare("owner/typo")


def test_a_local_dataset_is_streamed(folder, tmp_path, monkeypatch):
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    datasets.Dataset.from_dict({"text": TEXTS}).to_parquet(tmp_path / "dataset" / "train.parquet")
    assert Corpus.prepare(tmp_path / "dataset", **SMALL).key == Corpus.prepare(folder, **SMALL).key


def test_files_that_would_be_skipped_are_reported(folder, tmp_path, caplog):
    (folder / "8.epub").touch()
    Corpus.prepare(folder, **SMALL)
    assert "skipped 1 file(s) that are not .txt, such as 8.epub" in caplog.text
    (write_books(tmp_path / "tables", []) / "b.PARQUET").touch()
    with pytest.raises(InputError, match=r"would skip .*b\.PARQUET"):
        Corpus.prepare(tmp_path / "tables")


def test_the_key_follows_content_and_settings(folder):
    changes = [{}, {"vocabulary_size": 331}, {"block_tokens": 47}, {"held_out": 3}, {"limit": 7}]
    keys = [Corpus.prepare(folder, **SMALL | change).key for change in changes]
    before = (folder / "0.txt").stat()
    (folder / "0.txt").write_text(TEXTS[0].replace("fox", "cat"), encoding="utf-8")
    os.utime(folder / "0.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert len({*keys, Corpus.prepare(folder, **SMALL).key}) == len(changes) + 1


def test_text_is_read_once_by_many_callers_and_again_if_the_cache_goes(folder, cache, monkeypatch):
    monkeypatch.setattr("seqknobs.datamodules.books.read_text", reader := Mock(wraps=read_text))
    with ThreadPoolExecutor(3) as threads:
        (key,) = set(threads.map(lambda _: Corpus.prepare(folder, **SMALL).key, range(3)))
    assert reader.call_count == 8
    shutil.rmtree(cache / "corpora" / key)
    assert Corpus.prepare(folder, **SMALL).key == key


def test_an_interrupted_run_leaves_no_corpus(folder, cache, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(corpus_module, "_pack_chunk", Mock(side_effect=KeyboardInterrupt, __name__="pack"))
        Corpus.prepare(folder, **SMALL)
    assert {path.suffix for path in (cache / "corpora").iterdir()} <= {".lock"}
    assert len(Corpus.prepare(folder, **SMALL).train) > 0


def stored(corpus):
    return {path.name: path.read_bytes() for path in corpus.train.stem.parent.iterdir()}


@pytest.fixture
def prepare(folder, monkeypatch):
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "false")  # Its threads do not survive a fork.
    vocabulary = Vocabulary.train(TEXTS, 330)
    return lambda: Corpus.prepare(folder, vocabulary, block_tokens=48)


def test_jobs_that_start_together_prepare_once(prepare, tmp_path, monkeypatch):
    def slowly(*arguments):
        (tmp_path / f"built by {os.getpid()}").touch()
        time.sleep(0.2)
        return build(*arguments)

    build = corpus_module._build
    monkeypatch.setattr(corpus_module, "_build", slowly)
    assert together(4, prepare) == [0] * 4
    assert len(list(tmp_path.glob("built by *"))) == 1


def test_twenty_kills_leave_no_corrupt_corpus_and_no_leftovers(prepare, cache, monkeypatch):
    def prepare_for_ever(caches, started):
        for number in count():
            (caches / str(number)).mkdir(parents=True)
            os.environ["SEQKNOBS_CACHE"] = str(caches / str(number))
            started.set()
            prepare()

    expected, chance = stored(prepare()), random.Random(0)
    for caches in (cache / f"kill {number}" for number in range(20)):
        process = start(prepare_for_ever, caches, started := FORKS.Event())
        assert started.wait(60)
        time.sleep(chance.uniform(0, 0.05))
        kill(process)
        assert process.exitcode == -signal.SIGKILL
        for used in caches.iterdir():
            monkeypatch.setenv("SEQKNOBS_CACHE", str(used))
            assert stored(prepare()) == expected
        assert not list(caches.glob("*/corpora/.partial-*/work/[0-9]"))


def test_a_disk_that_fills_at_any_stage_leaves_no_corpus(prepare, cache, monkeypatch):
    expected = stored(prepare())
    monkeypatch.setenv("SEQKNOBS_CACHE", str(cache / "full"))
    for room in (0, 2000, max(map(len, expected.values())) - 1):
        with pytest.raises(InputError, match=r"Cannot write .*corpora.*: File too large"), room_for(room):
            prepare()
        assert {path.suffix for path in (cache / "full/corpora").iterdir()} == {".lock"}
    assert stored(prepare()) == expected


def test_many_processes_give_what_one_does(folder, cache, monkeypatch):
    alone = Corpus.prepare(folder, **SMALL)
    monkeypatch.setenv("SEQKNOBS_CACHE", str(cache / "other"))
    monkeypatch.setattr(corpus_module, "_CHUNK_CHARACTERS", 100)
    monkeypatch.setattr(corpus_module.joblib, "cpu_count", lambda: 2)
    shared = Corpus.prepare(folder, **SMALL)
    assert (shared.key, shared.vocabulary.describe()) == (alone.key, alone.vocabulary.describe())
    assert (contents(shared.train), contents(shared.valid)) == (contents(alone.train), contents(alone.valid))
    (folder / "9.txt").write_bytes(b"Late.\ncaf\xe9.")
    with pytest.raises(InputError, match=r"9\.txt, line 2: not UTF-8"):
        Corpus.prepare(folder, **SMALL)


@pytest.mark.parametrize(
    ("texts", "settings", "cause"),
    [
        ([], {}, "is empty"),
        (["", "no full stop"], {}, "no usable sentence.*without final punctuation"),
        (TEXTS[:1] * 2, {}, "1 distinct usable document"),
        (TEXTS, {"held_out": 8}, "too few to hold out 8"),
        (TEXTS, {"vocabulary_size": 261, "block_tokens": 8}, "fits in `block_tokens`"),
        *[(TEXTS, {"held_out": value}, "`held_out`") for value in (0, -1, 1.0, float("nan"))],
        (TEXTS, {"limit": 0}, "`limit`"),
        (TEXTS, {"block_tokens": 2}, "`block_tokens` must"),
        (TEXTS, {"vocabulary_size": 100}, "`vocabulary_size`"),
    ],
)
def test_an_unusable_corpus_is_refused(tmp_path, texts, settings, cause):
    with pytest.raises(InputError, match=cause):
        Corpus.prepare(write_books(tmp_path / "books", texts), **settings)


@pytest.mark.parametrize(
    "line", [b"{", b'{"body": "A."}', b'["A."]', b'{"text": 3}', b'{"text": "\\ud800"}', b'"\xe9"']
)
def test_a_bad_line_is_named(tmp_path, line):
    (tmp_path / "books.jsonl").write_bytes(b'{"text": "Fine."}\n\n' + line)
    with pytest.raises(InputError, match=r"books\.jsonl, line 3"):
        Corpus.prepare(tmp_path / "books.jsonl")


@pytest.mark.parametrize("source", ["", "boks", "books/typo", "./a/b", "a/b/c", "data/books.jsonl", "books/0.txt"])
def test_a_mistyped_path_is_not_looked_up_on_the_hub(folder, monkeypatch, source):
    monkeypatch.chdir(folder.parent)
    monkeypatch.setitem(sys.modules, "datasets", None)
    with pytest.raises(InputError, match=r"is no file or folder|is one document"):
        Corpus.prepare(source)


def test_real_books_lose_their_licence_and_little_else(real_data):
    for path in sorted((real_data / "books").iterdir())[::25]:
        text = read_text(path)
        kept = " ".join(clean(text, Counter()))
        assert "gutenberg" not in kept.lower() and "ebook" not in kept.lower().split()
        assert len(kept.split()) > 0.9 * len(text[text.index("START OF") : text.index("END OF TH")].split())
