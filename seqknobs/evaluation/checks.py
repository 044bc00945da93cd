"""Checks of the options that evaluations, sweeps and studies share."""

from seqknobs.errors import InputError
from seqknobs.files.limits import SEEDS


def check_seeds(seeds: list[int], name: str) -> None:
    if len(seeds) > SEEDS:
        raise InputError(f"`{name}` has {len(seeds):,} seeds, but the limit is {SEEDS:,}.")
    if not seeds or len(set(seeds)) < len(seeds):
        raise InputError(f"`{name}` is {seeds}, but needs one or more, all different.")


def check_alpha(alpha: float) -> None:
    if not 0 < alpha < 1:
        raise InputError(f"`alpha` is {alpha}, but must be between 0 and 1: for 5%, give 0.05.")
