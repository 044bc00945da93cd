"""A study's jobs. A job's folder is named by a hash of all that its result depends on, so none can go stale."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

from seqknobs.errors import InputError
from seqknobs.files.output_folder import file_hashes
from seqknobs.files.reading import read_json
from seqknobs.files.writing import write_text
from seqknobs.study.config import Study
from seqknobs.study.fingerprints import data_fingerprint, fingerprint
from seqknobs.text.examples import Example

FORMAT = 1
"""The version of a study folder's format."""
STAGES = ("pretrain", "finetune", "evaluate")


@dataclass
class Job:
    """One stage of one condition and seed. `depends_on` holds its settings, and `after` is the job before it."""

    stage: str
    condition: str
    seed: int
    root: Path
    depends_on: Any
    after: "Job | None"
    folder: Path = field(init=False)

    def __post_init__(self) -> None:
        key = fingerprint([self.seed, self.depends_on, self.after and self.after.folder.name])
        self.folder = self.root / self.stage / f"{quote(self.condition, safe='')}-seed{self.seed}-{key}"

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoints" / "best.ckpt"

    @property
    def done(self) -> bool:
        return (self.folder / "result.json").exists()

    @property
    def result(self) -> dict[str, Any]:
        result = read_json(self.folder / "result.json")
        if result["format"] > FORMAT:
            raise InputError(f"{self.folder} has format {result['format']}, newer than {FORMAT}. Upgrade seqknobs.")
        return result

    def finish(self, failure: str | None = None, **found: Any) -> None:
        write_text(self.folder / "result.json", json.dumps({"format": FORMAT, "failure": failure, **found}, indent=1))


def plan(study: Study, precision: str, corpus: str | None, splits: dict[str, list[Example]]) -> list[Job]:
    """`corpus` is the corpus's key, and `splits` has the train, valid and test examples."""
    root, jobs = Path(study.out).resolve(), list[Job]()
    data = {name: data_fingerprint(split) for name, split in splits.items()}
    for name, condition in study.conditions.items():
        pretraining = [study.mini, corpus, condition.objective and [condition.objective, study.pretrain, precision]]
        start = condition.pretrained and _model_identity(condition.pretrained)
        finetuning = [start, study.finetune, condition.learning_rate, data["train"], data["valid"], precision]
        for seed in study.seeds:
            first = None if condition.pretrained else Job("pretrain", name, seed, root, pretraining, None)
            second = Job("finetune", name, seed, root, finetuning, first)
            third = Job("evaluate", name, seed, root, [study.evaluate, condition.decoding, data["test"]], second)
            jobs += filter(None, (first, second, third))
    return jobs


def _model_identity(model: str) -> list[str]:
    """What identifies a model: the hashes of its files if it is local, and else its hub name."""
    path = Path(model).expanduser()
    return list(file_hashes(path.parent, sorted(path.iterdir()) if path.is_dir() else [path]).values()) or [model]
