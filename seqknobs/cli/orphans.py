"""Ending the ranks that Lightning started when the first one dies. Under NCCL they would hold their GPUs for long."""

import os
import signal
import threading
import time

_FIRST = "SEQKNOBS_FIRST_RANK_PID"
_SECONDS_TO_SAVE = 20


def end_with_first_rank() -> None:
    """Call it before the launch. Under torchrun or SLURM it does nothing, as they watch the ranks themselves."""
    if "LOCAL_RANK" not in os.environ:
        os.environ[_FIRST] = str(os.getpid())
    elif _FIRST in os.environ and os.name == "posix":
        threading.Thread(target=_follow, args=[int(os.environ[_FIRST])], daemon=True).start()


def _follow(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_SECONDS_TO_SAVE)
    os._exit(1)
