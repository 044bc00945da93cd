"""A command whose reader has gone, as after `| head`, ends quietly."""

import os
import subprocess
import sys

import pytest

from tests.tiny import write_lines


def into_closed_pipe(*arguments, unbuffered=""):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-c", "from seqknobs.cli.main import main; main()", *arguments]
    with os.fdopen(writing) as pipe:
        environment = os.environ | {"PYTHONUNBUFFERED": unbuffered}
        return subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, text=True, env=environment)


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_the_list_of_commands(unbuffered):
    ended = into_closed_pipe("--help", unbuffered=unbuffered)
    assert (ended.returncode, ended.stderr) == (141, "")


def test_an_evaluation_still_writes_its_report(tmp_path):
    responses = write_lines(tmp_path / "responses.jsonl", [{"response": "Do you?"}, {"response": "I do."}])
    ended = into_closed_pipe("evaluate", f"--responses={responses}", "--metrics=[length]", f"--out={tmp_path / 'out'}")
    assert ended.returncode == 141 and "Error" not in ended.stderr
    assert (tmp_path / "out/report.html").exists()
