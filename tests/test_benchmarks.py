import sys
from dataclasses import replace

import pytest

from benchmarks.measuring import Failure, Measurement, isolated, measure_process
from benchmarks.tables import Comparison


def test_the_ratio_is_to_the_fastest_relevant_peer(capsys):
    ours = Measurement(0.1, 2e9, 3, 4)
    peers = {"slow": replace(ours, seconds=1, memory=3e9), "fast": replace(ours, seconds=0.25, memory=1e9)}
    peers |= {"int8": replace(ours, seconds=0.05), "absent": "not installed"}
    table = Comparison("Title", "Note.", list(peers), lambda seconds: 1 / seconds)
    table.compare("first", ours, peers, ["slow", "fast"], target=3)
    table.compare("second", ours, peers, ["slow", "absent"], target=3)
    table.compare("third", ours, peers, ["absent"], target=3)
    head, _, *rows = (line[2:-2].split(" | ") for line in capsys.readouterr().out.splitlines() if line[:1] == "|")
    assert [row[head.index("Ratio") : -1] for row in rows] == [
        ["2.50×", "fast", "3×: **missed**", "**missed**"],
        ["10.00×", "slow", "3×: met, without absent", "met"],
        ["", "", "not measured", ""],
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")
def test_peak_memory_is_the_process_s_own():
    small, large = (measure_process("cpu", bytearray, size).memory for size in (0, 200_000_000))
    assert large - small == pytest.approx(2e8, rel=0.05)


def test_a_process_s_error_comes_back():
    with pytest.raises(Failure, match="invalid literal"):
        isolated(int, "many")
