"""What one run of the benchmarks was asked for, and where it runs."""

import logging
import os
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import distributions
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measuring import isolated

_LIBRARIES = ("seqknobs", "torch", "lightning", "transformers", "ctranslate2")


@dataclass(frozen=True, eq=False, kw_only=True)
class Options:
    """The command's flags, and a folder that lasts for the run."""

    data: str
    books: Path
    device: str
    match: list[str]
    offline: bool
    contexts: int
    batch_sizes: list[int]
    tokens: int
    steps: int
    seconds: float
    scratch: Path
    models: dict[str, str] = field(default_factory=dict)
    compiled: bool = False
    large: bool = False
    tiny: bool = False
    """Shrinks the random models, for a rehearsal."""
    profile: bool = False
    """Also finds our slowest kernels."""

    @property
    def gpu(self) -> bool:
        return self.device == "cuda"

    @property
    def dtypes(self) -> tuple[str, ...]:
        return ("bfloat16",) if self.gpu else ("float32", "bfloat16")

    def wants(self, label: str) -> bool:
        return all(word.lower() in label.lower() for word in self.match)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    logging.getLogger("seqknobs").setLevel(logging.ERROR)
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    with TemporaryDirectory(prefix="seqknobs-benchmarks-") as scratch:
        # An earlier run's kernels would hide the compiler's time.
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(Path(scratch, "kernels"))
        yield Path(scratch)


def machine(options: Options) -> str:
    import torch

    from seqknobs.devices import choose_device

    choose_device(options.device)
    processor = [*re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()), platform.machine()][0]
    hardware = f"{processor} ({torch.backends.cpu.get_cpu_capability()}), threads: {torch.get_num_threads()}"
    if options.gpu:  # asked in another process, so that this one holds none of its memory
        hardware = f"{isolated(torch.cuda.get_device_name)}, beside {hardware}"
    versions = (f"{name} {next((d.version for d in distributions(name=name)), 'not installed')}" for name in _LIBRARIES)
    return f"{hardware}. Python {platform.python_version()}, {', '.join(versions)}."
