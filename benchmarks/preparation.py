"""Preparing dialogues and books from an empty cache, and opening them again."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

from benchmarks.measuring import isolated, timed
from benchmarks.options import Options
from benchmarks.tables import Table, figure, gigabytes


def data(options: Options) -> None:
    note = "Without imports. Memory is that of all processes together, with shared pages counted for each."
    table = Table("Preparing data", note, ["Data", "Size", "Empty cache, s", "Cached, s", "Peak memory"])
    if options.wants(label := "Dialogues: train, valid and test"):
        table.row(label, *isolated(_cold_and_cached, _dialogues, options.data, mkdtemp(dir=options.scratch)))
    for copies in (1, 10) if options.large else (1,):
        if options.wants(label := "Books" + f", {copies} copies of each" * (copies > 1)):
            source = mkdtemp(dir=options.scratch)
            for number, file in enumerate(sorted(options.books.resolve().glob("*.txt")) * copies):
                Path(source, f"{number:07}.txt").symlink_to(file)
            table.row(label, *isolated(_cold_and_cached, _books, source, mkdtemp(dir=options.scratch)))


def _dialogues() -> Callable[[str], str]:
    from seqknobs.datamodules.splits import Splits

    return lambda root: f"{sum(map(len, map(Splits(root).read, ('train', 'valid', 'test')))):,} examples"


def _books() -> Callable[[str], str]:
    from seqknobs.datamodules.corpus import Corpus

    def prepare(root: str) -> str:
        corpus = Corpus.prepare(root)
        return f"{len(corpus.train.codes) + len(corpus.valid.codes):,} tokens"

    return prepare


def _cold_and_cached(start: Callable[[], Callable[[str], str]], root: str, cache: str) -> list[str]:
    os.environ["SEQKNOBS_CACHE"] = cache
    prepare, samples, done = start(), [_resident_bytes(Path("/proc/self"))], threading.Event()

    def watch() -> None:
        while not done.wait(0.1):
            samples.append(_resident_bytes(Path("/proc/self")))

    threading.Thread(target=watch, daemon=True).start()
    (size, cold), (_, cached) = timed(prepare, root), timed(prepare, root)
    done.set()
    return [size, figure(cold), figure(cached), gigabytes(max(samples))]


def _resident_bytes(process: Path) -> int:
    """Of a process and all its descendants."""
    with suppress(FileNotFoundError, ProcessLookupError):  # it ended meanwhile
        children = [child for path in process.glob("task/*/children") for child in path.read_text().split()]
        own = int((process / "statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        return own + sum(_resident_bytes(Path("/proc", child)) for child in children)
    return 0
