"""The numbered folders of a root's runs: a new one for each, and the newest that `--ckpt_path last` can resume."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from callbacks.checkpoints import LAST
from seqknobs import InputError
from seqknobs.files import read_text
from seqknobs.scratch import scratch_folder, writing


def new_folder(root: Path) -> Path:
    """Jobs that start together get different ones. Lightning's would not, and under SLURM would reuse the job's id."""
    _clear_leftovers(root)
    numbers = count(max(_folders(root), default=-1) + 1)
    with writing(root):
        while True:
            folder = root / "lightning_logs" / f"version_{next(numbers)}"
            folder.parent.mkdir(parents=True, exist_ok=True)
            try:
                folder.mkdir()
            except FileExistsError:
                continue
            return folder


def newest_resumable(root: Path) -> Path | None:
    folders = {number: folder for number, folder in _folders(root).items() if (folder / LAST).is_file()}
    return folders[max(folders)] if folders else None


def check_same_run(folder: Path, config: str) -> None:
    """Refuses to take another experiment's weights for those of `config`, which is YAML."""
    theirs, ours = (dict(_identity(yaml.safe_load(text))) for text in (read_text(folder / "config.yaml"), config))
    for name in (name for name in ours if ours[name] != theirs.get(name, ours[name])):
        raise InputError(
            f"The newest run, {folder}, has `{name}` {theirs[name]!r}, not {ours[name]!r}. Give each experiment its "
            f"own --trainer.default_root_dir, or resume all the same with --ckpt_path {folder / LAST}."
        )


def _clear_leftovers(root: Path) -> None:
    """A scratch folder clears away those of killed writers beside it, but nothing writes in an earlier run again."""
    for parent in {path.parent for folder in _folders(root).values() for path in folder.rglob(".partial-*")}:
        with suppress(OSError), scratch_folder(parent):
            pass


def _folders(root: Path) -> dict[int, Path]:
    numbers = ((path.name.removeprefix("version_"), path) for path in (root / "lightning_logs").glob("version_*"))
    return {int(number): path for number, path in numbers if number.isdecimal()}


def _identity(config: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    yield "seed_everything", config["seed_everything"]
    for part in ("model", "data"):
        yield part, config[part]["class_path"].rpartition(".")[2]
        for name, value in config[part].get("init_args", {}).items():
            if name != "batch_size":  # which goes with the number of devices
                yield f"{part}.{name}", value
