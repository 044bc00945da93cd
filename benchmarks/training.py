"""Training steps beside Lightning with transformers."""

import json
import math
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from benchmarks import fitting, workloads
from benchmarks.contenders import LAYOUT
from benchmarks.measuring import Measurement, isolated
from benchmarks.options import Options
from benchmarks.tables import Comparison, figure
from seqknobs.datamodules.objectives import OBJECTIVES

OURS, EAGER, COMPILED = "seqknobs", "Lightning + transformers", "Lightning + transformers, compiled"
_BOOKS, _MEMBERS, _FINE_TUNING_BATCH = 20, 30, 20


@dataclass(frozen=True)
class Row:
    model: str
    precision: str
    targets: dict[str, float | None]
    """For each peer to give a ratio against."""
    members: int = 1

    @property
    def label(self) -> str:
        work = "pre-training, 16 × 256 tokens" if self.model == "mini" else f"fine-tuning, batch {_FINE_TUNING_BATCH}"
        return f"{self.model} {work}, {self.precision}" + f", each of {self.members}" * (self.members > 1)

    @property
    def target(self) -> float | None:
        return next(iter(self.targets.values()))

    def contenders(self, options: Options) -> list[str]:
        """Ours, and the peer of the first target."""
        return [OURS, next(iter(self.targets)) if options.compiled else EAGER]

    def tasks(self, options: Options, name: str) -> dict[Hashable, Callable[[], Measurement]]:
        """A contender's measurement, which waits for no other. Rows that share one have the same key for it."""
        workloads.source(options, self.model)
        if name == OURS:
            return {(name, self.label): partial(_ours, options, self)}
        return {(name, self.model): partial(_theirs, options, self, None, name)}


GPU_ROWS = [
    Row("mini", "bf16-mixed", {COMPILED: 5, EAGER: None}),
    Row("mini", "bf16-mixed", {COMPILED: 25, EAGER: None}, _MEMBERS),
    Row("BART-base", "bf16-mixed", {EAGER: 2}),
]


def training(options: Options) -> None:
    if options.gpu:
        rows = GPU_ROWS
    else:
        targets: dict[str, float | None] = {EAGER: 1.5, **dict.fromkeys([COMPILED] * options.compiled)}
        rows = [Row("mini", precision, targets) for precision in ("32-true", "bf16-mixed")]
        rows += [Row("BART-base", "bf16-mixed", {EAGER: None})]
    compare(options, [row for row in rows if options.wants(row.label)])


def compare(options: Options, rows: list[Row]) -> None:
    for model in dict.fromkeys(row.model for row in rows):
        losses = isolated(_check, workloads.source(options, model), flags(options, model), options.device)
        print(f"\nChecked {model}: with no dropout, our first two losses are transformers', {losses}.", flush=True)
    note = (
        "Milliseconds a step, and memory, for each model: the better of two rounds of steps after a round of warm-up. "
        "We run `fit`, with its data loading, noise and logging. The peer has the same weights and fused AdamW, is "
        "given our batches ready made, and logs nothing. The first call is the first step."
    )
    table = Comparison("Training", note, [EAGER, *[COMPILED] * options.compiled], lambda seconds: 1000 * seconds)
    alone: dict[tuple[str, str], tuple[Measurement, dict[str, Measurement]]] = {}
    for row in rows:
        if (row.model, row.precision) not in alone:
            one = _ours(options, replace(row, members=1))
            alone[row.model, row.precision] = (
                one,
                {name: _theirs(options, row, one.output, name) for name in row.targets},
            )
        one, peers = alone[row.model, row.precision]
        ours = one if row.members == 1 else _ours(options, row)
        for name, target in row.targets.items():
            table.compare(row.label, ours, peers, [name], target)


def steps_in_a_round(options: Options, model: str) -> int:
    return options.steps if model == "mini" else math.ceil(options.steps / 4)


def flags(options: Options, model: str) -> list[str]:
    if model == "mini":
        given = ["--config=configs/pretrain/mini.yaml", f"--data.root={options.books}", f"--data.limit={_BOOKS}"]
    else:
        # An epoch is a round, so that each has the same examples as the peer's.
        limit = _FINE_TUNING_BATCH * steps_in_a_round(options, model)
        given = ["--config=configs/finetune/bart_base.yaml", f"--data.root={options.data}", f"--data.limit={limit}"]
        given += [f"--model.layout={LAYOUT}", f"--data.batch_size={_FINE_TUNING_BATCH}"]
    given += ["--data.batch_size=2", "--data.block_tokens=32"] * (options.tiny and model == "mini")
    return [*given, f"--model.pretrained={workloads.source(options, model)}"]


def _clock(options: Options, row: Row) -> dict[str, Any]:
    return {"steps": steps_in_a_round(options, row.model), "launch": time.time()}


def members(count: int) -> str:
    names = list(OBJECTIVES)
    given = [{"name": str(n), "seed": n, "objective": names[n % len(names)]} for n in range(count)]
    return f"--model.members={json.dumps(given)}"


def _ours(options: Options, row: Row) -> Measurement:
    given = [*flags(options, row.model), f"--trainer.precision={row.precision}"]
    given += [members(row.members)] * (row.members > 1)
    measured = isolated(fitting.ours, given, options.device, _clock(options, row) | {"profile": options.profile})
    return replace(measured, seconds=measured.seconds / row.members, memory=measured.memory / row.members)


def _theirs(options: Options, row: Row, steps: fitting.Steps | None, name: str) -> Measurement:
    """With no `steps` of ours at hand, it first takes a round of them, to have their batches."""
    source, clock, compiled = workloads.source(options, row.model), _clock(options, row), name == COMPILED
    batches = steps or [*flags(options, row.model), "--model.cuda_graph=false"]
    measured = isolated(fitting.theirs, source, batches, options.device, row.precision, clock, compiled)
    return replace(measured, remark=f"first step {figure(measured.first_call)} s" * compiled)


def _check(source: str, flags: list[str], device: str) -> str:
    clock = {"steps": 2, "launch": 0.0, "rounds": 1}
    exact = ["--model.dropout=0", "--model.cuda_graph=false", "--data.batch_size=2", "--trainer.precision=32-true"]
    ours = fitting.ours([*flags, *exact], device, clock).output
    no_dropout = dict.fromkeys(("dropout", "attention_dropout", "activation_dropout"), 0.0)
    theirs = fitting.theirs(source, ours, device, "32-true", clock, False, **no_dropout).output
    if not all(math.isclose(*pair, rel_tol=1e-3) for pair in zip(ours.losses, theirs.losses, strict=True)):
        raise SystemExit(f"Training {source}, our losses are {ours.losses}, but transformers' are {theirs.losses}.")
    return " and ".join(f"{loss:.3f}" for loss in ours.losses)
