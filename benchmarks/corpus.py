"""Time and memory to prepare a folder of books from an empty cache: python -m benchmarks.corpus BOOKS --copies 10"""

import os
import threading
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from jsonargparse import auto_cli

from datamodules.corpus import Corpus


def resident_bytes(process: Path) -> int:
    """The memory of a process and all its descendants, from Linux's /proc. Shared pages count once for each."""
    with suppress(FileNotFoundError, ProcessLookupError):  # it ended meanwhile
        children = [child for path in process.glob("task/*/children") for child in path.read_text().split()]
        own = int((process / "statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        return own + sum(resident_bytes(Path("/proc", child)) for child in children)
    return 0


def main(books: Path, copies: int = 1) -> None:
    """Prepare a corpus, then reopen it.

    Args:
        books: A folder of .txt files.
        copies: How many times each book is in the corpus. Every copy is cleaned, encoded and stored.
    """
    files = sorted(books.resolve().glob("*.txt"))
    samples, done = [0], threading.Event()

    def watch() -> None:
        while not done.wait(0.1):
            samples.append(resident_bytes(Path("/proc/self")))

    with TemporaryDirectory() as source, TemporaryDirectory() as cache:
        os.environ["SEQKNOBS_CACHE"] = cache
        for number, file in enumerate(files * copies):
            Path(source, f"{number:07}.txt").symlink_to(file)
        threading.Thread(target=watch, daemon=True).start()
        start = time.perf_counter()
        corpus = Corpus.prepare(source)
        prepared = time.perf_counter()
        Corpus.prepare(source)
        reopened = time.perf_counter()
        done.set()

    megabytes = copies * sum(file.stat().st_size for file in files) / 1e6
    tokens = len(corpus.train.codes) + len(corpus.valid.codes)
    print(f"{copies * len(files):,} books, {megabytes:,.0f} MB, {tokens:,} tokens; dropped {corpus.dropped}")
    print(f"prepared in {prepared - start:.1f} s, reopened in {reopened - prepared:.2f} s")
    print(f"peak memory of all processes: {max(samples) / 1e6:,.0f} MB")


if __name__ == "__main__":
    auto_cli(main)
