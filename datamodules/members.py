"""One of several models that train side by side."""

from dataclasses import dataclass

from seqknobs.datamodules.objectives import Objective


@dataclass(frozen=True)
class Member:
    """What sets a model apart from those beside it.

    Args:
        name: Its folder, with its checkpoints and curves: below the run's folder, unless it is an absolute path.
        seed: Of its first weights, data order, noise and dropout.
        pretrained: Its starting point, in place of the module's.
        objective: In pre-training, its objective in place of the data's.
    """

    name: str
    seed: int = 0
    pretrained: str | None = None
    objective: str | dict[str, float] | Objective | None = None
