"""A model in training as a callback sees it, whether it trains alone or beside others."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

from seqknobs.checkpoint import Checkpoint


@dataclass(frozen=True)
class Watched:
    name: str
    checkpoint: Checkpoint
    folder: Path
    board: SummaryWriter | None

    def show(self, tag: str, samples: Iterable[dict[str, str]], step: int) -> None:
        """Labelled texts in TensorBoard, indented so that it shows them as they are and not as Markdown."""
        lines = ([f"    {label + ':':<10}{' '.join(text.split())}" for label, text in s.items()] for s in samples)
        if self.board:
            self.board.add_text(tag, "\n\n".join("\n".join(sample) for sample in lines), step)
