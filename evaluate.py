"""python evaluate.py --config configs/evaluate/questions.yaml --model MODEL --data DATA --out OUT"""

import sys

from seqknobs.cli.main import main

if __name__ == "__main__":
    main(["evaluate", *sys.argv[1:]])
