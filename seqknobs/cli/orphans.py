"""Ending the other ranks when rank 0 dies. Under NCCL they would keep their GPUs until a long timeout."""

import os
import signal
import threading
import time

_PID_VARIABLE = "SEQKNOBS_FIRST_RANK_PID"
_SECONDS_TO_SAVE = 20


def end_with_first_rank() -> None:
    """Call this before Lightning starts the ranks. It does nothing under torchrun or SLURM, which watch them."""
    if "LOCAL_RANK" not in os.environ:
        os.environ[_PID_VARIABLE] = str(os.getpid())
    elif _PID_VARIABLE in os.environ and os.name == "posix":
        threading.Thread(target=_exit_after, args=[int(os.environ[_PID_VARIABLE])], daemon=True).start()


def _exit_after(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_SECONDS_TO_SAVE)
    os._exit(1)
