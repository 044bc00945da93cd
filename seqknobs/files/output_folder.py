"""A folder that seqknobs shares with its user. Files that seqknobs did not write are never moved or replaced."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from seqknobs.files.reading import read_json
from seqknobs.files.writing import WriteError, atomic, scratch_folder, write_text, writing
from seqknobs.logs import log

_LIST = ".seqknobs-files.json"


@dataclass(frozen=True)
class OutputFolder:
    """Keeps a hidden list of the names and hashes of the files that we wrote. An edited file counts as the user's."""

    path: Path
    patterns: Sequence[str]
    """Glob patterns of the files that may be written. The folder is complete whenever it has the last of them."""
    unlisted: Callable[[Path], Iterable[Path]]
    """Finds our files in a folder that has no list, such as one from version 0.2.0."""

    def check(self) -> None:
        """Refuses the folder if a user's file would be overwritten. Call it before long work."""
        with writing(self.path):
            self._refuse_others(matching(self.path, self.patterns), self._own_files())

    @contextmanager
    def replacing(self, keep_earlier: bool) -> Iterator[Path]:
        """Yields an empty folder, whose files then take the place of our earlier ones.

        Nothing is replaced until the new files are complete. `keep_earlier` first copies the old ones to `earlier-N`.
        """
        with writing(self.path), scratch_folder(self.path) as scratch:
            yield (new := scratch / "new")
            earlier, written = self._own_files(), file_hashes(new, new.rglob("*"))
            self._refuse_others([self.path / name for name in written], earlier)
            write_text(self.path / _LIST, json.dumps([*earlier.items(), *written.items()], indent=1))
            if earlier and keep_earlier:
                self._copy_aside(earlier)
            for number, name in enumerate(reversed(self._in_order(earlier))):
                (self.path / name).rename(scratch / str(number))
            for name in self._in_order(written):
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                (new / name).rename(self.path / name)
            for folder in {(self.path / name).parent for name in earlier}:
                with suppress(OSError):  # It is not empty.
                    folder.rmdir()

    def _own_files(self) -> dict[str, str]:
        if not (self.path / _LIST).exists():
            return file_hashes(self.path, self.unlisted(self.path))
        listed = read_json(self.path / _LIST)
        found = file_hashes(self.path, {self.path / name for name, _ in listed})
        return {name: digest for name, digest in found.items() if [name, digest] in listed}

    def _refuse_others(self, paths: Iterable[Path], own: dict[str, str]) -> None:
        folders = sorted({(self.path / pattern).parent for pattern in self.patterns})
        in_the_way = [path for path in folders if path.is_file()]
        for path in in_the_way + [path for path in paths if os.path.lexists(path)]:
            if path.relative_to(self.path).as_posix() not in own:
                raise WriteError(
                    f"Cannot write to {self.path}: {path} is in the way, and seqknobs did not write it, or it has "
                    "been changed since. Move it, or give another folder."
                )

    def _in_order(self, names: Iterable[str]) -> list[str]:
        return sorted(names, key=lambda name: (name == self.patterns[-1], name))

    def _copy_aside(self, names: Iterable[str]) -> None:
        """Copies the files to `earlier-N`. Moving them could be interrupted, and leave neither folder complete."""
        folder = next(path for n in count(1) if not (path := self.path / f"earlier-{n}").exists())
        with atomic(folder) as copy:
            for name in names:
                (copy / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(self.path / name, copy / name)
        log.info("Moved the earlier results to %s", folder)


def matching(folder: Path, patterns: Iterable[str]) -> list[Path]:
    return [path for pattern in patterns for path in sorted(folder.glob(pattern))]


def file_hashes(folder: Path, paths: Iterable[Path]) -> dict[str, str]:
    """The SHA-256 of each of `paths` that is a file, by its path from `folder`."""
    hashes = {}
    for path in filter(Path.is_file, paths):
        with path.open("rb") as file:
            hashes[path.relative_to(folder).as_posix()] = hashlib.file_digest(file, "sha256").hexdigest()
    return hashes
