"""The `seqknobs` command. A subcommand's libraries are imported only when it runs."""

import logging
import sys
from importlib import import_module

from seqknobs_lab.shipped import find_in

TRAINING = {
    "fit": "Pre-train or fine-tune a model.",
    "validate": "Perplexity on the validation split.",
    "test": "Perplexity on the test split.",
    "predict": "Generate responses, with knobs.",
}
OTHERS = {
    "evaluate": "Knob settings and seeds to responses, metrics and a report.",
    "demo": "Fine-tune, probe, steer and evaluate BART-base on the bundled sample.",
}


def main(arguments: list[str] | None = None) -> None:
    command, *rest = find_in(sys.argv[1:] if arguments is None else arguments) or [""]
    if command not in TRAINING | OTHERS:
        listing = "".join(f"  {name:<10}{purpose}\n" for name, purpose in (TRAINING | OTHERS).items())
        print(f"usage: seqknobs COMMAND [--help]\n\n{listing}", end="")
        sys.exit(0 if command in ("-h", "--help") else f"\nerror: {command!r} is not a command.")

    from seqknobs import InputError

    _log_to_the_terminal()
    try:
        if command in TRAINING:
            import_module("seqknobs_lab.training").train([command, *rest])
        else:
            import_module(f"seqknobs_lab.{command}").main(rest)
    except InputError as error:
        sys.exit(f"error: {error}")


def _log_to_the_terminal() -> None:
    logger = logging.getLogger("seqknobs")
    logger.setLevel(logging.INFO)
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
