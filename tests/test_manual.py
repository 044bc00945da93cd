"""The manual's commands and Python snippets, run in order on each page, with tiny models and the sample.

Where a page shows what one prints, that is checked too. Tiny models write other words, so those need real ones.
"""

import ast
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from benchmarks.__main__ import _parser as benchmark_parser
from seqknobs.cli.main import run
from seqknobs.datamodules.splits import Splits
from seqknobs.files.shipped import ROOT
from seqknobs.study.forecast import Forecast
from tests.commands import fit
from tests.tiny import dialogues, write_lines

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
OURS = {"seqknobs": [], "train.py": [], "evaluate.py": ["evaluate"]}
OTHERS = ("python", "make", "torchrun", "srun", "tensorboard", "jq", "pip")
MINI = "{layers: 1, width: 16, feed_forward: 32, vocabulary: 400}"
TRAINER = ["--trainer.accelerator=cpu", "--trainer.devices=1", "--trainer.strategy=auto", "--data.batch_size=2"]
SMALLER = {
    "fit": [*TRAINER, f"--model.mini={MINI}", "--trainer.max_steps=1", "--trainer.limit_val_batches=1", "--probe=null"],
    "predict": TRAINER,
    "evaluate": ["--limit=2", "--seeds=[0]", "--decoding.max_new_tokens=4", "--devices=1", "--num_nodes=1"],
    "study": ["--dry_run=true"],  # tests/study/test_study.py runs one.
}


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    return [(language, code) for language, code in found if language in languages]


def commands(script, folder):
    """What bash would run, after its own expansions."""
    shims = "".join(f'{name}() {{ printf "%s\\0" {name} "$@" "" >&3; }}\n' for name in ("seqknobs", *OTHERS))
    bash = [shutil.which("bash"), "-euc", f"exec 3>&1\n{shims}{script}"]
    printed = subprocess.run(bash, cwd=folder, env={"PATH": folder}, capture_output=True, text=True, check=True).stdout
    return [line.split("\0") for line in printed.split("\0\0") if line]


def frame(printed):
    """What `generate` prints around its responses: the context, the columns' titles and the rows' labels."""
    context, titles, rows = re.split(r"^( +UNSTEERED .*)$", printed, maxsplit=1, flags=re.MULTILINE)
    return context.splitlines(), titles.split(), re.findall(r"^seed \d+", rows, re.MULTILINE)


def table_rows(page, heading):
    """The cells of the page's table that begins with this heading."""
    table = re.search(rf"^\| {re.escape(heading)}.*\n.*\n((?:\|.*\n)+)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [line[2:-2].split(" | ") for line in table[1].splitlines()]


def run_command(words):
    if start := [n for n, word in enumerate(words) if word in OURS]:
        name, *arguments = OURS[words[start[0]]] + words[start[0] + 1 :]
        sweeps = ["--select.limit=2"] * any("tune_" in word for word in arguments)
        smaller = [] if "--responses" in arguments else SMALLER.get(name, [])
        run([name, *arguments, *smaller, *sweeps])
    elif words[:3] == ["python", "-m", "benchmarks"]:
        benchmark_parser().parse_args(words[3:])
    elif words[0] == "make":
        assert re.search(rf"^{words[1]}:", (ROOT / "Makefile").read_text(), re.MULTILINE)
    else:
        assert words[0] in ("tensorboard", "jq", "pip"), words


@pytest.fixture(scope="module")
def stand_ins(tiny, tmp_path_factory):
    """A folder in which every name that the manual uses is a path."""
    folder = tmp_path_factory.mktemp("manual")
    bart, t5 = tiny("bart", layers=2), tiny("t5", layers=1)
    trained = fit(tmp_path_factory.mktemp("run"), bart, "sample", "--trainer.max_steps=1")
    shutil.copytree(ROOT / "sample", folder / "Topical-Chat")
    questions = [{"turns": ["hi"], "target": f"do you like the red fox {n}?"} for n in range(1000)]
    for split, examples in {"train": questions, "valid_freq": dialogues(3), "test_freq": dialogues(3, 1)}.items():
        write_lines(folder / f"DATA/{split}.jsonl", examples)
    write_lines(folder / "dialogues.jsonl", [{"dialogue": [*e["turns"], e["target"]]} for e in dialogues(12)])
    write_lines(folder / "FILE.jsonl", [{"response": "Do you?"}])
    (folder / "CONFIG").write_text(json.dumps({"metrics": ["question_rate"]}))
    links = {
        **dict.fromkeys(("books", "BOOKS"), ROOT / "sample/books"),
        **dict.fromkeys(("google-t5/t5-small", "facebook/bart-large-cnn"), t5),
        "facebook/bart-base": bart,
        "sample": ROOT / "sample",
        "MODEL": trained / "export",
        "best.ckpt": trained / "checkpoints/best.ckpt",
    }
    for name, target in links.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).symlink_to(target)
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh", "python")], ids=lambda page: page.stem)
def test_snippets_run_and_print_what_the_page_shows(page, stand_ins, tmp_path, monkeypatch, request, capsys):
    if "table3" in "".join(code for _, code in blocks(page, "sh")):
        request.getfixturevalue("real_data")  # which brings WordNet
    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path / "work", symlinks=True))
    monkeypatch.setitem(sys.modules, "manual", module := type(sys)("manual"))
    monkeypatch.setattr("seqknobs.study.runner.forecast", lambda *_: None)  # It times models of the full size.
    printed = ""
    for language, code in blocks(page, "sh", "python", "text"):
        if language == "python":
            exec(code, vars(module))
        elif language == "sh":
            for words in commands(code, tmp_path):
                capsys.readouterr()
                run_command(words)
            printed = capsys.readouterr().out
        elif page.stem not in ("README", "study"):  # Theirs have tests of their own, below.
            assert frame(code) == frame(printed)


def test_the_front_pages_responses_are_those_of_the_page_that_has_their_command():
    (front,), (shown,) = ([code for _, code in blocks(page, "text")] for page in (PAGES[0], DOCS / "knobs.md"))
    context, _, rows = frame(front)
    assert context == frame(shown)[0] and rows
    assert shown.endswith(front[front.index(rows[0]) :])


def test_a_studys_forecast_is_printed_as_shown():
    ((_, shown),) = blocks(DOCS / "study.md", "text")
    *parts, wait = map(int, re.findall(r"(\d+) s\b", shown))
    seconds = dict(zip(("pretrain", "finetune", "probe", "evaluate"), parts, strict=True))
    assert f"{Forecast(seconds, wait, devices=1, corpus_is_ready=True)}\n" == shown


def test_the_table_of_objectives_is_what_noise_prints(capsys):
    page = DOCS / "objectives.md"
    text, seed = re.search(r'shown for "(.*?)"\s+`seqknobs noise .*?--seed (\d+)`', page.read_text("utf-8")).groups()
    run(["noise", f"--text={text}", f"--seed={seed}"])
    printed = re.findall(r"^(\w+) +input +(.*)\n +target +(.*)", capsys.readouterr().out, re.MULTILINE)
    shown = [
        (name.strip("`"), source, target.replace("The text", text))
        for name, _, source, target in table_rows(page, "Name | Class")
    ]
    assert sorted(shown) == sorted(printed)


def test_the_line_that_logs_a_split_is_as_shown(caplog):
    ((_, shown),) = blocks(DOCS / "data.md", "")
    with caplog.at_level("INFO", "seqknobs"):
        Splits(str(ROOT / "sample")).read("test_freq")
    assert [re.sub(r"\d[\d,]*", "N", line) for line in caplog.messages] == [re.sub(r"\d[\d,]*", "N", shown.strip())]


def test_the_overlap_of_topical_chats_knowledge_is_as_shown(real_data, monkeypatch, capsys):
    page = DOCS / "data.md"
    monkeypatch.chdir(real_data)
    exec(next(code for _, code in blocks(page, "python") if "RougeScorer" in code), {})
    assert f"{float(capsys.readouterr().out):.3f}" in [value for _, value in table_rows(page, "Level | ROUGE-L")]


def test_the_steered_summaries_are_as_shown(oracles, monkeypatch, capsys):
    """Like the oracles' tests, it loads a real model."""
    page = DOCS / "examples.md"
    monkeypatch.chdir(ROOT)
    exec(blocks(page, "python")[0][1], {})
    printed = [ast.literal_eval(line)[0].strip() for line in capsys.readouterr().out.splitlines()]
    assert printed == [summary for _, summary in table_rows(page, "Bias | Summary")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_yaml_parses_and_links_lead_somewhere(page):
    for _, code in blocks(page, "yaml"):
        assert isinstance(yaml.safe_load(code), dict)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / Path(path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], anchor
