"""What one run of the benchmarks was asked for."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, eq=False)
class Options:
    """The command's flags, and a folder that lasts for the run."""

    data: str
    books: Path
    device: str
    match: list[str]
    models: dict[str, str]
    offline: bool
    compiled: bool
    contexts: int
    batch_sizes: list[int]
    tokens: int
    steps: int
    seconds: float
    large: bool
    scratch: Path

    @property
    def gpu(self) -> bool:
        return self.device == "cuda"

    @property
    def dtypes(self) -> tuple[str, ...]:
        return ("bfloat16",) if self.gpu else ("float32", "bfloat16")

    def wants(self, label: str) -> bool:
        return all(word.lower() in label.lower() for word in self.match)
