"""A model in training as a callback sees it, whether it trains alone or beside others."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

from seqknobs.checkpoints.checkpoint import Checkpoint


@dataclass
class ValidationHistory:
    name: str
    checkpoint: Callable[[], Checkpoint]
    """Gives the model as it is now."""
    folder: Path
    board: SummaryWriter | None
    validations: list[dict[str, float]] = field(default_factory=list)
    diverged_by: int | None = None

    def add_validation(self, step: int, values: dict[str, float]) -> None:
        # A run that resumes at a validation repeats it.
        self.validations = [
            *(earlier for earlier in self.validations if earlier["step"] < step),
            {"step": step, **values},
        ]

    def show(self, tag: str, samples: Iterable[dict[str, str]], step: int) -> None:
        """Labelled texts in TensorBoard, indented so that it shows them as they are and not as Markdown."""
        lines = ([f"    {label + ':':<10}{' '.join(text.split())}" for label, text in s.items()] for s in samples)
        if self.board:
            self.board.add_text(tag, "\n\n".join("\n".join(sample) for sample in lines), step)
