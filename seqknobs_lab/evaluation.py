"""An evaluation, from its config to the files in its folder."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from datamodules.splits import Splits, spread
from seqknobs import Decoding, InputError, Knobs, Layout
from seqknobs.devices import choose_dtype
from seqknobs.examples import Example
from seqknobs.layout import LayoutName
from seqknobs.metrics import Metric, metric
from seqknobs_lab.arguments import check_seeds
from seqknobs_lab.generation import Generator, measure, versions
from seqknobs_lab.outputs import PIECES, publish, reserved
from seqknobs_lab.pieces import Pieces
from seqknobs_lab.processes import Devices, Processes
from seqknobs_lab.responses import read_responses
from seqknobs_lab.results import Results, Run, Sweep
from seqknobs_lab.selection import Selection
from seqknobs_lab.settings import Setting, candidates, check_runs
from seqknobs_lab.terminal import one_line

log = logging.getLogger("seqknobs")

DEFAULT_METRICS = (
    *("question_rate", "positive_rate", "ppl_r", "f1_r", "bleu_r", "rouge_l_r", "f1_k", "bleu_k", "rouge_l_k"),
    *("repetition_rate", "length", "empty_rate"),
)


@dataclass
class Evaluation:
    """Generates with each setting and seed, or reads `responses`, and writes responses, metrics and a report.

    Args:
        out: The folder to write to. Results that it already holds are moved into `earlier-N` inside it. After
            an interruption, the same command goes on where it stopped.
        model: A hub name, a Hugging Face folder or a `.ckpt`.
        data: A Topical-Chat clone, a folder of example files, or one such file. With none, Topical-Chat is downloaded.
        responses: A JSON Lines file of responses to measure, in place of a model.
        split: A split's name, or a pattern such as `test*`. `test` is test_freq in Topical-Chat.
        limit: Use only this many examples of each split, spread evenly over it.
        seeds: Each setting is generated once with each.
        settings: Names, each with its knobs or the path of a knobs file. The first is the baseline.
        paths: Short names for the models and phrase files in the settings.
        select: Choose among the values that a setting lists. Without it, all are reported.
        decoding: How responses are drawn.
        metrics: Names, or classes by `class_path`. By default the common ones that the data allows.
        control: The metric that the report plots. By default the first.
        costs: The metrics that it is plotted against.
        alpha: The level of the significance tests.
        layout: In place of the model's own.
        device: By default a GPU if there is one.
        dtype: Only in float32 is a response the same in any batch; bfloat16 is about twice as fast.
        batch_size: Contexts at a time. Lower it if memory runs out.
        devices: Processes on each node, as in Lightning: a number, a list of GPUs, or auto for all of them.
        num_nodes: As in Lightning.
    """

    out: str
    model: str | None = None
    data: str | None = None
    responses: str | None = None
    split: str = "test"
    limit: int | None = None
    seeds: list[int] = field(default_factory=lambda: [0, 1, 2, 3, 4])
    settings: dict[str, Any] | None = None
    paths: dict[str, str | None] = field(default_factory=dict)
    select: Selection | None = None
    decoding: Decoding = Decoding()
    metrics: list[str | Metric] | None = None
    control: str | None = None
    costs: list[str] = field(default_factory=lambda: ["ppl_r", "ppl", "rouge_l_k", "repetition_rate"])
    alpha: float = 0.01
    layout: LayoutName | Layout | None = None
    device: str | None = None
    dtype: Literal["float32", "bfloat16", "float16"] = "float32"
    batch_size: int | None = None
    devices: Devices = 1
    num_nodes: int = 1

    def run(self) -> Results:
        """Every process gets the results, and the first writes them."""
        if self.responses and self.model:
            raise InputError("Give --model to generate or --responses to measure a file, but not both.")
        try:
            Path(self.out).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot make the folder {self.out}: {error.strerror}.") from error
        with self.processes.only_first_prints():
            return self._from_file(Path(self.responses)) if self.responses else self._from_model()

    @cached_property
    def processes(self) -> Processes:
        return Processes(self.device, self.devices, self.num_nodes)

    @cached_property
    def splits(self) -> Splits:
        return Splits(self.data)

    def examples(self, pattern: str, limit: int | None) -> list[Example]:
        return [example for name in self.splits.matching(pattern) for example in spread(self.splits.read(name), limit)]

    def _from_file(self, path: Path) -> Results:
        runs = read_responses(path, self.examples(self.split, None) if self.data else None)
        metrics = self.prepared_metrics([example for run in runs for example in run.examples], scored=False)
        with self._started():
            return self._finish(runs, metrics, [], {"Responses": {"file": str(path)}})

    def _from_model(self) -> Results:
        check_seeds(self.seeds, "seeds")
        check_runs(self.settings or {}, self.paths, self.seeds)
        given = {name: candidates(name, tree, self.paths) for name, tree in (self.settings or {"plain": {}}).items()}
        for setting in (setting for group in given.values() for setting in group):
            if not (setting.model or self.model):
                raise InputError("Give --model, or --responses to measure a file.")
        examples = self.examples(self.split, self.limit)
        metrics = self.prepared_metrics(examples, scored=True)
        score = any(m.needs == "target_log_probs" for m in metrics)
        pieces = Pieces(Path(self.out, PIECES), self.processes, self.decoding, score, self.batch_size)
        layout = Layout.of(self.layout) if self.layout else None
        generator = Generator(self.model, layout, choose_dtype(self.dtype), self.splits.questions, pieces, metrics)
        generator.check([setting for group in given.values() for setting in group], examples)
        held_out = self._held_out(examples)
        with self._started():
            return self._generate(given, generator, examples, self._sweeps(given, generator, held_out))

    @contextmanager
    def _started(self) -> Iterator[None]:
        """Entered after the checks, so that bad input is refused at once, and before other processes are started."""
        with reserved(Path(self.out)) if self.processes.first else nullcontext(), self.processes.together():
            yield

    def _generate(
        self, given: dict[str, list[Setting]], generator: Generator, examples: list[Example], sweeps: list[Sweep]
    ) -> Results:
        chosen = [
            replace(s, name=sweep.setting) for sweep in sweeps for s in given[sweep.setting] if s.name == sweep.chosen
        ]
        given |= {sweep.setting: [s for s in chosen if s.name == sweep.setting] for sweep in sweeps}
        settings = [setting for group in given.values() for setting in group] or [Setting("plain", Knobs())]
        runs, maps = generator.run(settings, self.seeds, examples)
        data = [self.splits.describe(name) for name in self.splits.matching(self.split)]
        provenance = {
            "Models": generator.models,
            "Data": {"root": self.data or "Topical-Chat", "splits": data, "limit": self.limit, "seeds": self.seeds},
            "Decoding": asdict(self.decoding),
            "Knobs": {setting.name: generator.describe(setting, self.seeds) for setting in settings},
        } | ({"Selection": asdict(self.select)} if self.select else {})
        return self._finish(runs, generator.metrics, chosen, provenance, attention=maps, sweeps=sweeps)

    def _held_out(self, tested: list[Example]) -> list[Example]:
        if not self.select:
            return []
        examples = self.examples(self.select.split, self.select.limit or self.limit)
        by_id = {example.id: example for example in tested}
        if any(by_id.get(example.id) == example for example in examples):
            raise InputError(
                f"The splits {self.select.split} and {self.split} overlap. Choose and report on different data."
            )
        return examples

    def _sweeps(self, given: dict[str, list[Setting]], generator: Generator, examples: list[Example]) -> list[Sweep]:
        swept = {name: group for name, group in given.items() if len(group) > 1}
        if not (self.select and swept):
            return []
        tried = [setting for group in swept.values() for setting in group]
        log.info("Trying %d candidates of %s on %d examples.", len(tried), one_line(", ".join(swept)), len(examples))
        # All go through a model together, beside one baseline. Its name cannot be a candidate's, which ends in ")".
        unsteered = {first.model: Setting(f"{first.model}.", Knobs(), first.model) for first, *_ in swept.values()}
        means = generator.means([*unsteered.values(), *tried], self.select.seeds or self.seeds, examples)
        sweeps = [
            self.select.choose(name, means[unsteered[group[0].model].name], {s.name: means[s.name] for s in group})
            for name, group in swept.items()
        ]
        for sweep in sweeps:
            log.info("Chose %s.", one_line(sweep.chosen or f"nothing: no candidate of {sweep.setting} kept the limits"))
        return sweeps

    def prepared_metrics(self, examples: Sequence[Example], scored: bool) -> list[Metric]:
        present = {None: True, "knowledge": any(example.knowledge for example in examples)}
        present["target"] = any(example.target is not None for example in examples)
        present["target_log_probs"] = present["target"] and scored
        metrics = [metric(m) if isinstance(m, str) else m for m in self.metrics or DEFAULT_METRICS]
        metrics = [m for m in metrics if self.metrics or present[m.needs]]
        needed = [self.select.target, *self.select.limits] if self.select and scored else []
        metrics += [metric(name) for name in dict.fromkeys(needed) if name not in [m.name for m in metrics]]
        for m in metrics:
            if [other.name for other in metrics].count(m.name) > 1:
                raise InputError(f"Two metrics are called {m.name}. Drop one, or give it another `name`.")
            if not present[m.needs]:
                lacking = "a model and `target`" if m.needs == "target_log_probs" else f"`{m.needs}`"
                raise InputError(f"The metric {m.name} needs {lacking}, which no example has. Choose with --metrics.")
        for m in metrics:
            m.prepare(str(self.processes.device))
        return metrics

    def _finish(
        self, runs: list[Run], metrics: list[Metric], chosen: list[Setting], provenance: dict[str, Any], **more: Any
    ) -> Results:
        measure(runs, metrics, self.processes)
        names = [m.name for m in metrics]
        control = next(name for name in (self.control, self.select and self.select.target, names[0]) if name in names)
        costs = [name for name in self.costs if name in names and name != control]
        provenance["Versions"] = versions()
        results = Results(runs, metrics, str(control), costs, self.alpha, provenance=provenance, **more)
        if self.processes.first:
            publish(results, chosen, Path(self.out))
        return results
