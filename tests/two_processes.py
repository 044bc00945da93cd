"""Runs the commands of a JSON file one after another. `test_ddp` starts it under torchrun."""

import json
import sys
from pathlib import Path

from seqknobs.cli.main import run

if __name__ == "__main__":
    for arguments in json.loads(Path(sys.argv[1]).read_text()):
        run(arguments)
