"""Real processes at the price of a fork, and a disk that is full."""

import multiprocessing
import resource
from contextlib import contextmanager

FORKS = multiprocessing.get_context("fork")


def start(work, *arguments):
    process = FORKS.Process(target=work, args=arguments)
    process.start()
    return process


def kill(process):
    process.kill()
    process.join()


def together(count, work):
    """The exit codes of `count` processes that begin `work` at the same moment."""
    gate = FORKS.Barrier(count)
    processes = [start(lambda: (gate.wait(), work())) for _ in range(count)]
    for process in processes:
        process.join(120)
        kill(process)
    return [process.exitcode for process in processes]


@contextmanager
def room_for(size):
    """No file can grow past `size` bytes."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
