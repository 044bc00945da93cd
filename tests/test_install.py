"""Each way to install gives one import name, and the checks of the source see the three linked folders."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from seqknobs.files.shipped import ROOT
from tests.tiny import dialogues, write_lines

LINKED = ("callbacks", "datamodules", "lightning_modules")
CALLBACK = """from pathlib import Path
from lightning import Callback

class Mark(Callback):
    def on_fit_end(self, trainer, module):
        Path("mark.txt").write_text(__import__("seqknobs").__file__)
"""

pytestmark = pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")


def call(*arguments, cwd, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
    return subprocess.run(list(map(str, arguments)), cwd=cwd, env=environment, capture_output=True, text=True)


def succeed(*arguments, **options):
    finished = call(*arguments, **options)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """The working tree as a new repository."""
    folder = tmp_path_factory.mktemp("checkout")
    for name in succeed("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if os.path.lexists(ROOT / name):
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    for step in (["init"], ["add", "."], ["-c", "user.name=a", "-c", "user.email=a@example.org", "commit", "-m", "a"]):
        succeed("git", *step, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def installed(checkout, tmp_path_factory):
    """The folder that each kind of install fills."""
    built = tmp_path_factory.mktemp("built")
    succeed(sys.executable, "-m", "build", "--no-isolation", "--sdist", "--wheel", "--outdir", built, cwd=checkout)
    sources = {
        "wheel": next(built.glob("*.whl")),
        "sdist": next(built.glob("*.tar.gz")),
        "git": f"git+file://{checkout}",
    }
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--no-build-isolation", "--no-compile"]
    for kind, source in sources.items():
        succeed(*pip, "--no-cache-dir", "--target", built / kind, source, cwd=built)
    return built


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_an_install_has_one_name_and_every_file(checkout, installed, kind):
    names = {path.name for path in (installed / kind).iterdir() if path.suffix != ".dist-info"}
    assert names == {"seqknobs", "bin"}
    tracked = succeed("git", "ls-files", "seqknobs", *LINKED, "configs", "sample", cwd=checkout).splitlines()
    package = installed / kind / "seqknobs"
    found = {str(path.relative_to(package)) for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc"}
    assert found == {name.removeprefix("seqknobs/") for name in tracked} - set(LINKED)


def test_the_editable_install_has_one_name_too(tmp_path):
    script = "from importlib.util import find_spec; import sys; print([n for n in sys.argv[1:] if find_spec(n)])"
    assert succeed(sys.executable, "-c", script, "seqknobs", "train", *LINKED, cwd=tmp_path) == "['seqknobs']\n"


@pytest.mark.parametrize("with_init", [False, True])
def test_the_main_job_runs_from_the_wheel_beside_the_users_own_packages(installed, tiny, tmp_path, with_init):
    for name in ("callbacks", "datamodules"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "mine.py").write_text(CALLBACK)
        if with_init:
            (tmp_path / name / "__init__.py").touch()
    write_lines(tmp_path / "data.jsonl", dialogues(12))
    command, where = installed / "wheel/bin/seqknobs", {"cwd": tmp_path, "PYTHONPATH": str(installed / "wheel")}
    fit = ["--config=configs/finetune/bart_base.yaml", f"--model.pretrained={tiny('bart', layers=1)}", "--probe=null"]
    fit += ["--data.root=data.jsonl", "--trainer.max_steps=1", "--trainer.callbacks=callbacks.mine.Mark"]
    succeed(command, "fit", *fit, **where)
    assert Path((tmp_path / "mark.txt").read_text()).is_relative_to(installed / "wheel")
    evaluate = ["--model=runs/lightning_logs/version_0/export", "--data=data.jsonl", "--metrics=[length]"]
    succeed(command, "evaluate", *evaluate, "--settings={a: configs/knobs/dialog.yaml}", "--out=out", **where)
    assert (tmp_path / "out/report.html").is_file()


def test_mypy_reads_the_linked_folders_and_import_linter_holds_the_layers(checkout, tmp_path):
    folder = shutil.copytree(checkout, tmp_path / "planted", symlinks=True, ignore=shutil.ignore_patterns("build"))
    for name in LINKED:
        (folder / name / "planted.py").write_text("import seqknobs.cli\n\nnumber: int = 'text'\n")
    tools = Path(sys.executable).parent
    # The project's own list of files, without following imports into torch, which takes a minute.
    found = call(tools / "mypy", "--no-site-packages", "--no-incremental", cwd=folder).stdout
    broken = call(tools / "lint-imports", "--no-cache", cwd=folder)
    assert broken.returncode == 1
    for name in LINKED:
        assert f"{name}/planted.py:3: error: Incompatible types" in found
        assert f"seqknobs.{name}.planted -> seqknobs.cli" in broken.stdout
