"""A member is one of several models that train together in one run."""

from dataclasses import dataclass

from seqknobs.datamodules.objectives import Objective


@dataclass(frozen=True)
class Member:
    """The options in which one member differs from the others.

    Args:
        name: Its folder, with its checkpoints and curves: below the run's folder, unless it is an absolute path.
        seed: The seed of its initial weights, data order, noise and dropout.
        pretrained: Its starting point, in place of the module's.
        objective: In pre-training, its objective in place of the data's.
    """

    name: str
    seed: int = 0
    pretrained: str | None = None
    objective: str | dict[str, float] | Objective | None = None
