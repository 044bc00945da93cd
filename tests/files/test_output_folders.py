"""Files that seqknobs did not write are never touched."""

import shutil

import pytest

from seqknobs import InputError
from seqknobs.checkpoints import storage
from seqknobs.cli.main import run
from seqknobs.files.shipped import ROOT
from tests.commands import evaluate
from tests.fixtures.make_format1 import STUDY
from tests.tiny import write_lines

MINE = ("figures/mine.pdf", "tables/results.tex", "knobs/mine.yaml", "paper.tex")


def add_mine(folder, names=MINE):
    for name in names:
        write_lines(folder / name, [name])


def assert_mine(folder, names=MINE):
    assert [(folder / name).read_text() for name in names] == [f'"{name}"\n' for name in names]


@pytest.fixture
def measure(tmp_path):
    responses = write_lines(tmp_path / "given.jsonl", [{"response": "a fox"}])
    return lambda out, path=responses: evaluate(out, "--responses", path, "--metrics=[length]")


def test_results_go_beside_the_users_files_and_only_ours_are_moved(measure, tmp_path):
    add_mine(paper := tmp_path / "paper")
    measure(paper)
    assert_mine(paper)
    assert not list(paper.glob("earlier-*"))
    measure(paper)
    assert_mine(paper)
    assert (paper / "earlier-1/tables/metrics.tex").exists()
    assert not any((paper / "earlier-1" / name).exists() for name in MINE)


@pytest.mark.parametrize("name", ["settings.json", "report.html", "tables/metrics.tex", "figures"])
def test_a_file_in_the_way_is_refused(measure, tmp_path, name):
    add_mine(out := tmp_path / "out", [name])
    with pytest.raises(SystemExit, match=f"{name} is in the way"):
        measure(out)
    assert_mine(out, [name])


def test_the_users_responses_are_not_replaced_even_where_ours_were(measure, tmp_path):
    measure(tmp_path / "used")
    for out in (tmp_path / "new", tmp_path / "used"):
        before = write_lines(out / "responses.jsonl", [{"response": "mine", "score": 3}]).read_text()
        with pytest.raises(SystemExit, match=r"responses\.jsonl is in the way"):
            measure(out, out / "responses.jsonl")
        assert (out / "responses.jsonl").read_text() == before


def test_results_with_no_list_of_their_files_are_recognised(measure, tmp_path):
    measure(out := tmp_path / "out")
    for path in out.glob(".*"):  # Version 0.2.0 wrote the same files, but no list.
        path.unlink()
    add_mine(out)
    measure(out)
    assert_mine(out)
    assert (out / "earlier-1/report.html").exists()


def test_a_study_keeps_the_users_figures(tmp_path):
    out = shutil.copytree(ROOT / "tests/fixtures/format1/study", tmp_path / "study")
    add_mine(out, ["figures/figure1.pdf"])
    with pytest.raises(SystemExit, match=r"figure1\.pdf is in the way"):
        run(["study", *STUDY, f"--out={out}"])
    assert_mine(out, ["figures/figure1.pdf"])
    (out / "figures/figure1.pdf").unlink()
    add_mine(out)
    run(["study", *STUDY, f"--out={out}"])
    (out / ".seqknobs-files.json").unlink()
    run(["study", *STUDY, f"--out={out}"])
    assert_mine(out)


def test_an_export_moves_only_an_earlier_export(tiny, tmp_path):
    checkpoint = storage.load(theirs := shutil.copytree(tiny("bart", layers=1), tmp_path / "theirs"))
    for _ in range(2):
        storage.export(checkpoint, tmp_path / "ours")
    add_mine(tmp_path / "ours", ["README.md"])
    for folder in (theirs, tmp_path / "ours"):
        with pytest.raises(InputError, match="is in the way"):
            storage.export(checkpoint, folder)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ours", "ours.earlier-1", "theirs"]
