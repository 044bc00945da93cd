"""An evaluation's folder. It never mixes the files of two runs, and is complete whenever it has `report.html`."""

import hashlib
import json
import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock, Timeout

from seqknobs.files import atomic, write_text
from seqknobs.scratch import scratch_folder, writing
from seqknobs_lab.report import csv_text, write_report
from seqknobs_lab.responses import write_responses
from seqknobs_lab.results import Results
from seqknobs_lab.settings import Setting

log = logging.getLogger("seqknobs")

PIECES = ".pieces"
_OUTPUTS = ("responses.jsonl", "metrics.csv", "settings.json", "tables", "figures", "knobs", "report.html")
_LONGEST_NAME = 200


@contextmanager
def reserved(out: Path) -> Iterator[None]:
    """Evaluations into one folder take turns."""
    lock = FileLock(out / ".lock")
    with ExitStack() as held:
        with writing(out):
            try:
                held.enter_context(lock.acquire(timeout=0))
            except Timeout:
                log.info("Waiting for another evaluation into %s to finish.", out)
                held.enter_context(lock.acquire())
        yield


def publish(results: Results, chosen: Sequence[Setting], out: Path) -> None:
    """Nothing in `out` is touched until the new results, and a copy of the earlier ones, are written in full."""
    with writing(out), scratch_folder(out) as scratch:
        _write(results, chosen, new := scratch / "new")
        if earlier := [out / name for name in _OUTPUTS if (out / name).exists()]:
            _copy_aside(earlier, out)
        for path in reversed(earlier):
            path.rename(scratch / path.name)
        for name in _OUTPUTS:
            if (new / name).exists():
                (new / name).rename(out / name)
    shutil.rmtree(out / PIECES, ignore_errors=True)


def _write(results: Results, chosen: Sequence[Setting], folder: Path) -> None:
    write_responses(folder / "responses.jsonl", results.runs)
    for setting in chosen:
        write_text(folder / "knobs" / f"{_file_name(setting.name)}.yaml", setting.as_yaml())
    rows = [(r.setting, r.seed, m.name, m.value(r.tallies[m.name])) for r in results.runs for m in results.metrics]
    write_text(folder / "metrics.csv", csv_text([["setting", "seed", "metric", "value"], *rows]))
    write_text(folder / "settings.json", json.dumps(results.provenance, indent=2))
    write_report(results, folder)


def _copy_aside(paths: Sequence[Path], out: Path) -> None:
    """Moving them one by one could be cut short, and leave neither place complete."""
    folder = next(out / f"earlier-{n}" for n in count(1) if not (out / f"earlier-{n}").exists())
    with atomic(folder) as copy:
        copy.mkdir()
        for path in paths:
            (shutil.copytree if path.is_dir() else shutil.copy2)(path, copy / path.name)
    log.info("Moved the earlier results to %s", folder)


def _file_name(setting: str) -> str:
    """Quoting takes nine bytes for a character of some scripts, and a file's name has 255."""
    name = quote(setting, safe="+")
    if len(name) <= _LONGEST_NAME:
        return name
    return f"{name[:_LONGEST_NAME]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
