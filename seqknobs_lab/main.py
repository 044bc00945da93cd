"""The `seqknobs` command. A subcommand's libraries are imported only when it runs."""

import logging
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from seqknobs_lab.arguments import bad_input_in, read_yaml
from seqknobs_lab.shipped import find_in

TRAINING = {
    "fit": "Pre-train or fine-tune a model.",
    "validate": "Perplexity on the validation split.",
    "test": "Perplexity on the test split.",
    "predict": "Generate responses, with knobs.",
}
OTHERS = {
    "evaluate": "Knob settings and seeds to responses, metrics and a report.",
    "study": "Compare pre-training objectives, from the corpus to the report.",
    "noise": "Show what each pre-training objective does to a text.",
    "demo": "Fine-tune, probe, steer and evaluate BART-base on the bundled sample.",
}


def main(arguments: list[str] | None = None) -> None:
    logger = logging.getLogger("seqknobs")
    logger.setLevel(logging.INFO)
    logger.addHandler(logging.StreamHandler())
    logger.propagate = False
    run(sys.argv[1:] if arguments is None else arguments)


def run(arguments: list[str]) -> Any:
    """Runs a subcommand and returns its result. Bad input ends the program with its message."""
    command, *rest = find_in(arguments) or [""]
    try:
        # The parser's own message would not say which file is broken.
        for path in (Path(word.rpartition("=")[2]) for word in rest if word.endswith((".yaml", ".yml"))):
            read_yaml(path)
        if command in TRAINING:
            return import_module("seqknobs_lab.training").train([command, *rest])
        if command in OTHERS:
            return import_module(f"seqknobs_lab.{command}").main(rest)
    except ValueError as error:
        if message := bad_input_in(error):
            sys.exit(f"error: {message}")
        raise
    listing = "".join(f"  {name:<10}{purpose}\n" for name, purpose in (TRAINING | OTHERS).items())
    print(f"usage: seqknobs COMMAND [--help]\n\n{listing}", end="")
    sys.exit(0 if command in ("-h", "--help") else f"\nerror: {command!r} is not a command.")
