"""A model is reported on what it did not train on, and splits go by content."""

import json
import shutil

import pytest
import yaml

from seqknobs.cli.main import run
from seqknobs.datamodules.splits import Splits
from seqknobs.files.shipped import ROOT
from tests.commands import command, evaluate, fit, run_of, scalars
from tests.fixtures.make_format1 import STUDY
from tests.tiny import dialogues, read_lines, write_lines

QUICK = ["--metrics=[length]", "--seeds=[0]", "--decoding.max_new_tokens=2"]
RECORDS = dialogues(30)


def ids(examples):
    return [example.id for example in examples]


def reported(out, *options):
    results = evaluate(out, *QUICK, *options)
    return ids(results.runs[0].examples)


def prepared(conversations, length):
    """As Kew & Sennrich's code writes examples: five tagged turns, and neither an id nor a conversation."""
    for name in range(conversations):
        turns = [f"<speaker{n % 2 + 1}> {'hi' if n == 0 else f'fox {name} {n}'}" for n in range(length)]
        yield from ({"turns": turns[n - 5 : n], "knowledge": "a", "target": turns[n]} for n in range(5, length))


@pytest.fixture(scope="module")
def one_file(tmp_path_factory):
    return write_lines(tmp_path_factory.mktemp("data") / "all.jsonl", RECORDS)


@pytest.fixture(scope="module")
def held_out(one_file):
    return ids(Splits(one_file).read("valid"))


@pytest.fixture(scope="module")
def trained(tiny, one_file, tmp_path_factory):
    return fit(tmp_path_factory.mktemp("run"), tiny("bart", layers=1), one_file, "--trainer.max_steps=1")


def test_evaluate_leaves_out_what_the_model_trained_on(trained, one_file, held_out, tiny, tmp_path):
    model = shutil.copytree(trained / "export", tmp_path / "moved")
    assert reported(tmp_path / "out", "--model", model, "--data", one_file) == held_out and len(held_out) == 3
    assert "Left out 27 of the 30 examples" in (tmp_path / "out/report.html").read_text()
    assert len(reported(tmp_path / "out", "--model", model, "--data", one_file, "--split=train")) == 27
    stranger = ["--model", tiny("bart", layers=1), "--layout=kew2023", "--data", one_file]
    assert len(reported(tmp_path / "out", *stranger)) == 30
    assert reported(tmp_path / "out", *stranger, f"--settings={{a: {{}}, b: {{model: {model}}}}}") == held_out


def test_trained_examples_are_known_under_other_ids_and_after_more_training(trained, data, held_out, tmp_path):
    again = fit(tmp_path / "run", trained / "export", data, "--trainer.max_steps=1", "--data.limit=4")
    old = [record for record in RECORDS if record["id"] not in held_out]
    copies = [record | {"id": f"copy {record['id']}", "knowledge": f" {record['knowledge']}"} for record in old]
    options = ["--model", again / "checkpoints/best.ckpt", "--data", tmp_path / "copy.jsonl"]
    write_lines(tmp_path / "copy.jsonl", [*copies, *dialogues(2, 9)])
    assert reported(tmp_path / "out", *options) == ["9-0", "9-1"]
    write_lines(tmp_path / "copy.jsonl", copies)
    with pytest.raises(SystemExit, match="trained on every example"):
        reported(tmp_path / "out", *options)
    assert len(reported(tmp_path / "out", *options, "--split=all")) == 27


def test_test_predict_and_generate_leave_them_out_too(trained, one_file, held_out, tmp_path, capsys):
    options = [f"--ckpt_path={trained / 'checkpoints/best.ckpt'}", f"--data.root={one_file}"]
    command("test", *options, root=tmp_path / "test")
    (tested,), (validated,) = (
        scalars(run_of(tmp_path / "test"), "test/loss").values(),
        scalars(trained, "valid/loss").values(),
    )
    assert tested == pytest.approx(validated)
    command("predict", *options, "--model.decoding.max_new_tokens=2", root=tmp_path)
    assert [line["id"] for line in read_lines(run_of(tmp_path) / "responses.jsonl")] == held_out
    capsys.readouterr()
    run(["generate", f"--model={trained / 'export'}", f"--data={one_file}", "--decoding.max_new_tokens=2"])
    assert next(r["knowledge"] for r in RECORDS if r["id"] == held_out[0]) in capsys.readouterr().out.splitlines()[0]


def test_a_model_with_no_record_is_traced_through_its_runs_config(one_file, held_out, tmp_path):
    model = shutil.copytree(ROOT / "tests/fixtures/format1/export", run_of(tmp_path / "runs") / "export")
    results = evaluate(tmp_path / "out", *QUICK, "--model", model, "--data", one_file)
    assert len(results.runs[0].examples) == 30
    shutil.copy(one_file, tmp_path / "mine.jsonl")
    config = {"model": {"init_args": {"pretrained": None}}, "data": {"init_args": {"root": "mine.jsonl"}}}
    (model.parent / "config.yaml").write_text(yaml.safe_dump(config))
    assert reported(tmp_path / "out", "--model", model, "--data", one_file) == held_out
    assert any("no record of its training data" in note for note in results.notes)


def test_a_study_on_one_file_reports_on_what_it_held_out(tmp_path):
    questions = [record | {"target": f"do you like the red fox {record['id']}?"} for record in RECORDS]
    path = write_lines(tmp_path / "all.jsonl", questions)
    run(["study", *STUDY, "--conditions={new: {}}", f"--data={path}", f"--out={tmp_path}", "--evaluate.limit=30"])
    for responses in tmp_path.glob("evaluate/*/responses.jsonl"):
        assert {line["id"] for line in read_lines(responses)} == set(ids(Splits(path).read("valid")))
    assert list(tmp_path.glob("evaluate/*/responses.jsonl"))


@pytest.mark.parametrize("grouped", [False, True])
def test_copies_under_other_ids_fall_on_one_side(tmp_path, grouped):
    records = [
        record | {"id": f"{copy}{n}"} | ({"conversation": f"{copy}{n // 2}"} if grouped else {})
        for copy in "ab"
        for n, record in enumerate(dialogues(100))
    ]
    splits = Splits(write_lines(tmp_path / "twice.jsonl", records))
    train, valid = ({(e.turns, e.knowledge) for e in splits.read(name)} for name in ("train", "valid"))
    assert not train & valid
    assert [len(splits.read(name)) for name in ("train", "valid")] == [180, 20]


def test_a_shared_greeting_is_not_validated_on_and_joins_no_conversations(tmp_path):
    splits = Splits(write_lines(tmp_path / "a.jsonl", [{"dialogue": ["hi", f"a {n}", f"b {n}"]} for n in range(20)]))
    train, valid = splits.read("train"), splits.read("valid")
    assert [len(example.turns) for example in valid] == [2, 2] and len(train) == 36
    assert not {example.conversation for example in train} & {example.conversation for example in valid}


def test_given_splits_stay_whole_and_their_overlap_is_reported(tiny, tmp_path, caplog):
    shared = [record | {"id": f"copy {record['id']}"} for record in RECORDS[:2]]
    for split, records in {"train": RECORDS, "valid": shared[:1], "test": [*shared, *dialogues(3, 9)]}.items():
        write_lines(tmp_path / f"data/{split}.jsonl", records)
    model = fit(tmp_path, tiny("bart", layers=1), tmp_path / "data", "--trainer.max_steps=1") / "export"
    assert "valid overlaps the split train: 1 of 1" in caplog.text
    options = ["--model", model, "--data", tmp_path / "data"]
    assert len(reported(tmp_path / "out", *options)) == 5
    assert "2 of 5 inputs are in both" in (tmp_path / "out/report.html").read_text()


def test_a_sweep_sees_overlap_under_other_ids(tiny, tmp_path):
    for split in ("valid", "test"):
        write_lines(tmp_path / f"{split}.jsonl", [r | {"id": f"{split} {r['id']}"} for r in RECORDS[:3]])
    sweep = ["--settings={a: {bias: {history: [2, 3]}}}", "--select={target: length, goal: max}", "--layout=kew2023"]
    with pytest.raises(SystemExit, match="overlap in 3 examples"):
        reported(tmp_path / "out", "--model", tiny("bart", layers=1), "--data", tmp_path, *sweep)


def test_conversations_are_recovered_from_overlapping_turns(tmp_path):
    path = write_lines(tmp_path / "data/test_freq.json", list(prepared(10, 9))[::-1])
    responses = write_lines(
        tmp_path / "responses.jsonl", [{"response": "a", "id": e.id} for e in Splits(path).read("test")]
    )
    (found,) = evaluate(tmp_path / "out", "--responses", responses, "--data", path.parent, "--metrics=[length]").runs
    assert "from 10 conversations" in (tmp_path / "out/report.html").read_text()
    assert len({(example.conversation, example.target.split()[1]) for example in found.examples}) == 10
    train, valid = ({e.target.split()[1] for e in Splits(path).read(name)} for name in ("train", "valid"))
    assert len(valid) == 1 and not train & valid


def test_real_conversations_are_recovered(real_data, tmp_path):
    official = Splits(real_data / "Topical-Chat").read("test")
    write_lines(
        tmp_path / "test.json", ({"turns": e.turns, "knowledge": e.knowledge, "target": e.target} for e in official)
    )
    recovered = Splits(tmp_path).reported("test")
    pairs = {(ours.conversation, theirs.conversation) for ours, theirs in zip(recovered, official, strict=True)}
    assert len(pairs) == len({name for name, _ in pairs}) == 539


@pytest.mark.parametrize("table", [8, 9, 10, 11, 13, 15])
def test_the_papers_tables_leave_out_closing_turns(tiny, tmp_path, table):
    config = yaml.safe_load((ROOT / f"configs/evaluate/table{table}.yaml").read_text())
    (tmp_path / "table.yaml").write_text(json.dumps(config | {"settings": None, "paths": {}}))
    options = ["--model", tiny("bart", layers=1), "--layout=kew2023", "--data", ROOT / "sample"]
    found = reported(tmp_path / "out", "--config", tmp_path / "table.yaml", *options)
    assert {int(name.rpartition(":")[2]) for name in found} == {5, 6, 7, 8, 9}  # of 14 turns
