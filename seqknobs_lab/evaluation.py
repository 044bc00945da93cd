"""An evaluation, from its config to the files in its folder."""

import json
import logging
import platform
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from importlib.metadata import distributions
from itertools import count
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

from datamodules.splits import Splits, spread
from seqknobs import Decoding, InputError, Knobs, Layout, Steerer
from seqknobs.examples import Example
from seqknobs.files import write_text
from seqknobs.layout import LayoutName
from seqknobs.metrics import Metric, metric
from seqknobs.steerer import choose_device
from seqknobs_lab.arguments import check_seeds
from seqknobs_lab.generation import Generator, measure
from seqknobs_lab.report import csv_text, write_report
from seqknobs_lab.responses import read_responses, write_responses
from seqknobs_lab.results import Results, Run, Sweep
from seqknobs_lab.selection import Selection
from seqknobs_lab.settings import Setting, candidates

log = logging.getLogger("seqknobs")

DEFAULT_METRICS = (
    *("question_rate", "positive_rate", "ppl_r", "f1_r", "bleu_r", "rouge_l_r", "f1_k", "bleu_k", "rouge_l_k"),
    *("repetition_rate", "length", "empty_rate"),
)
_OUTPUTS = ("responses.jsonl", "metrics.csv", "settings.json", "report.html", "tables", "figures", "knobs")
_LIBRARIES = ("seqknobs", "torch", "transformers", "tokenizers", "sacrebleu", "rouge-score", "nltk", "bert-score")


@dataclass
class Evaluation:
    """Generates with each setting and seed, or reads `responses`, and writes responses, metrics and a report.

    Args:
        out: The folder to write to. Results that it already holds are moved into `earlier-N` inside it.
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

    def run(self) -> Results:
        if self.responses and self.model:
            raise InputError("Give --model to generate or --responses to measure a file, but not both.")
        try:
            Path(self.out).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot make the folder {self.out}: {error.strerror}.") from error
        results, chosen = (self._from_file(Path(self.responses)), []) if self.responses else self._from_model()
        _set_aside_earlier(out := Path(self.out))
        write_responses(out / "responses.jsonl", results.runs)
        for setting in chosen:
            write_text(out / "knobs" / f"{quote(setting.name, safe='+')}.yaml", setting.as_yaml())
        measure(results.runs, results.metrics)
        rows = [(r.setting, r.seed, m.name, m.value(r.tallies[m.name])) for r in results.runs for m in results.metrics]
        write_text(out / "metrics.csv", csv_text([["setting", "seed", "metric", "value"], *rows]))
        results.provenance["Versions"] = versions()
        write_text(out / "settings.json", json.dumps(results.provenance, indent=2))
        write_report(results, out)
        return results

    @cached_property
    def splits(self) -> Splits:
        return Splits(self.data)

    def examples(self, pattern: str, limit: int | None) -> list[Example]:
        return [example for name in self.splits.matching(pattern) for example in spread(self.splits.read(name), limit)]

    def _from_file(self, path: Path) -> Results:
        runs = read_responses(path, self.examples(self.split, None) if self.data else None)
        metrics = self.prepared_metrics([example for run in runs for example in run.examples], scored=False)
        return self._results(runs, metrics, provenance={"Responses": {"file": str(path)}})

    def _from_model(self) -> tuple[Results, list[Setting]]:
        check_seeds(self.seeds, "seeds")
        given = {name: candidates(name, tree, self.paths) for name, tree in (self.settings or {"plain": {}}).items()}
        for setting in (setting for group in given.values() for setting in group):
            if not (setting.model or self.model):
                raise InputError("Give --model, or --responses to measure a file.")
        examples = self.examples(self.split, self.limit)
        metrics = self.prepared_metrics(examples, scored=True)
        generator = Generator(self._load, self.splits.questions, self.decoding, self.batch_size, metrics)
        generator.check([setting for group in given.values() for setting in group], examples)
        sweeps = self._sweeps(given, generator, examples) if self.select else []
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
        return self._results(runs, metrics, attention=maps, sweeps=sweeps, provenance=provenance), chosen

    def _sweeps(self, given: dict[str, list[Setting]], generator: Generator, tested: list[Example]) -> list[Sweep]:
        assert self.select
        examples = self.examples(self.select.split, self.select.limit or self.limit)
        by_id = {example.id: example for example in tested}
        if any(by_id.get(example.id) == example for example in examples):
            raise InputError(
                f"The splits {self.select.split} and {self.split} overlap. Choose and report on different data."
            )
        sweeps = []
        for name, group in given.items():
            if len(group) > 1:
                log.info("Trying %d candidates of %s on %d examples.", len(group), name, len(examples))
                settings = [Setting("unsteered", Knobs(), group[0].model), *group]
                means = generator.means(settings, self.select.seeds or self.seeds, examples)
                sweeps.append(self.select.choose(name, means.pop("unsteered"), means))
                log.info("Chose %s.", sweeps[-1].chosen or f"nothing: no candidate of {name} kept the limits")
        return sweeps

    def _load(self, model: str | None) -> tuple[str, Steerer]:
        name = model or str(self.model)
        return name, Steerer.load(name, self.layout, self.device, self.dtype)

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
            m.prepare(str(choose_device(self.device)))
        return metrics

    def _results(self, runs: list[Run], metrics: list[Metric], **more: Any) -> Results:
        names = [m.name for m in metrics]
        control = next(name for name in (self.control, self.select and self.select.target, names[0]) if name in names)
        costs = [name for name in self.costs if name in names and name != control]
        return Results(runs, metrics, str(control), costs, self.alpha, **more)


def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {
        name: found.version for name in _LIBRARIES for found in distributions(name=name)
    }


def _set_aside_earlier(out: Path) -> None:
    if earlier := [out / name for name in _OUTPUTS if (out / name).exists()]:
        folder = next(out / f"earlier-{n}" for n in count(1) if not (out / f"earlier-{n}").exists())
        folder.mkdir()
        for path in earlier:
            path.rename(folder / path.name)
        log.info("Moved the earlier results to %s", folder)
