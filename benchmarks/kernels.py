"""Where the time of some work goes, by torch's profiler."""

from typing import Any

_SHOWN, _NAME_WIDTH = 10, 110


class Profile:
    """Runs from when it is made. It records a GPU's kernels, also those within graphs, or else the CPU's operations."""

    def __init__(self, device: str) -> None:
        import torch

        self.torch, self.device = torch, device
        self.profiler: Any = torch.profiler.profile(
            activities=[getattr(torch.profiler.ProfilerActivity, device.upper())]
        )
        self.profiler.start()

    def slowest(self) -> list[str]:
        """Stops, and gives a line for each of the slowest kernels: its share, its time, its calls and its name."""
        if gpu := self.device == "cuda":
            self.torch.cuda.synchronize()
        self.profiler.stop()
        events = self.profiler.key_averages()
        times = [(e.self_device_time_total if gpu else e.self_cpu_time_total, e.count, e.key) for e in events]
        total = sum(microseconds for microseconds, *_ in times)
        return [
            f"{microseconds / total:6.1%} {microseconds / 1000:9.2f} ms {calls:7,} × {name[:_NAME_WIDTH]}"
            for microseconds, calls, name in sorted(times, reverse=True)[:_SHOWN]
            if microseconds
        ]
