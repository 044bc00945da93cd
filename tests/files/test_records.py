"""Examples and responses, in the forms that people save them in."""

import json
import os
import tracemalloc
from itertools import accumulate

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqknobs import InputError
from seqknobs.datamodules.splits import Splits
from seqknobs.evaluation.responses import read_responses, write_responses
from seqknobs.files import limits
from seqknobs.files.reading import read_json, read_records
from seqknobs.text.examples import Example

texts = st.lists(st.text(max_size=6) | st.sampled_from('\u2028\u2029\x85\r\n\ufeff\0"[]{},\\狐🦊'), max_size=3).map(
    "".join
)
labels = {"target": texts, "conversation": st.integers(0, 3)}
dialogues = st.fixed_dictionaries({"turns": st.lists(texts, max_size=3)}, optional={"knowledge": texts, **labels})
segments = st.dictionaries(st.sampled_from(["body", "title"]), texts, min_size=1).map(lambda d: dict(sorted(d.items())))
documents = st.fixed_dictionaries({"source": segments}, optional=labels)
responses = st.fixed_dictionaries({"response": texts}, optional={"seed": st.integers(-2, 2), **labels})
TEXT, NUMBER = pyarrow.string(), pyarrow.float64()  # pandas turns whole numbers with gaps into floats.
COLUMNS = {
    "turns": pyarrow.list_(TEXT),
    "source": pyarrow.struct({"body": TEXT, "title": TEXT}),
    **dict.fromkeys(["knowledge", "target", "response"], TEXT),
    **dict.fromkeys(["conversation", "seed", "id"], NUMBER),
}


def write_table(path, records, schema=None):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records, schema), path, row_group_size=2)
    return path


def write_lines(path, *records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def examples_in(path):
    return Splits(path).read("test")


@st.composite
def savers(draw):
    """A function that saves records into a folder in one of many ways."""
    form = draw(st.sampled_from(["jsonl", "json", "parquet"]))
    name = f"мои данные.{draw(st.sampled_from([form, form.upper()]))}"
    newline, blank = draw(st.sampled_from(["\n", "\r\n", "\r"])), draw(st.sampled_from(["", "\n", " \t\n\n"]))
    encoding, escape = draw(st.sampled_from(["utf-8", "utf-8-sig"])), draw(st.booleans())
    nulls = draw(st.sampled_from([{}, dict.fromkeys(COLUMNS), dict.fromkeys(COLUMNS, float("nan"))]))
    indent = draw(st.sampled_from([None, 2]))

    def save(folder, records):
        if form == "parquet":
            return write_table(folder / name, records, pyarrow.schema(COLUMNS))
        records = [{"extra": {"tags": [1, None]}, **nulls, **record} for record in records]
        lines = f"\n{blank}".join(json.dumps(record, ensure_ascii=escape) for record in records)
        text = lines if form == "jsonl" else json.dumps(records, ensure_ascii=escape, indent=indent)
        (folder / name).write_text(blank + text + blank, encoding, newline=newline)
        return folder / name

    return save


@given(st.lists(dialogues | documents, min_size=1, max_size=5), savers())
def test_examples_are_the_same_however_they_are_saved(tmp_path, records, save):
    read = examples_in(save(tmp_path, records))
    assert read == [Example.of(record, "clean") for record in records]
    assert [(e.turns, e.source, e.knowledge) for e in read] == [
        (tuple(r["turns"]) if "turns" in r else None, r.get("source"), r.get("knowledge", "")) for r in records
    ]


@given(st.lists(responses, min_size=1, max_size=5), savers())
def test_responses_are_the_same_however_they_are_saved(tmp_path, records, save):
    runs = read_responses(save(tmp_path, records), None)
    assert runs == read_responses(write_lines(tmp_path / "clean.jsonl", *records), None)
    seeds = [record.get("seed", 0) for record in records]
    expected = {seed: [r["response"] for r in records if r.get("seed", 0) == seed] for seed in seeds}
    assert {run.seed: run.responses for run in runs} == expected


@given(st.lists(dialogues, max_size=9), st.sampled_from([None, 1]), st.sampled_from([1, 150]))
def test_an_array_is_read_through_a_small_window_with_its_lines(tmp_path, records, indent, copies):
    records *= copies
    items = [json.dumps(record, indent=indent) for record in records]
    (path := tmp_path / "a.json").write_text("[\n" + ",\n".join(items) + "]")
    lines = accumulate((item.count("\n") + 1 for item in items[:-1]), initial=2) if items else []
    places = [f"{path}, line {line}, item {n}" for n, line in enumerate(lines, 1)]
    assert list(read_records(path, max(map(len, ["{}", *items])))) == list(zip(places, records, strict=True))


@given(st.lists(dialogues, min_size=1, max_size=3), st.data())
def test_a_damaged_array_is_read_as_json_reads_it_or_refused(tmp_path, records, data):
    text = json.dumps(records, indent=1)
    at = data.draw(st.integers(1, len(text) - 1))
    text = text[:at] + data.draw(st.sampled_from(["", text[at + 1 :], *(mark + text[at:] for mark in ',]}"')]))
    (path := tmp_path / "a.json").write_text(text)
    try:
        expected = json.loads(text)
    except json.JSONDecodeError as error:
        with pytest.raises(InputError, match=f"a.json, line {error.lineno}: not valid JSON"):
            list(read_records(path))
    else:
        assert [record for _, record in read_records(path)] == expected


@pytest.mark.parametrize("form", ["{}", "[{}]"])
def test_json_keeps_its_types_and_the_order_of_its_keys(tmp_path, form):
    (path := tmp_path / "a.json").write_text(form.format('{"id": "007", "source": {"z": "2024-01-01", "a": "1e3"}}'))
    (example,) = examples_in(path)
    assert (example.id, list(example.source.items())) == ("007", [("z", "2024-01-01"), ("a", "1e3")])


FINE = b'{"source": "a"}'


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (FINE + b'\r\r{"source": "caf\xe9"}', "line 3: not UTF-8"),
        (b"[" + FINE + b',\r\n{"source": "caf\xe9"}]', "line 2: not UTF-8"),
        *[(FINE.decode().encode(kind), "line 1: not UTF-8") for kind in ("utf-16", "utf-16-le", "utf-16-be")],
        (FINE + b'\n{"source": "a", "source": "b"}', "line 2: 'source' is given twice"),
        (b"[" + FINE + b',\n\n{"source": {"x": "a", "x": "b"}}]', "line 3: 'x' is given twice"),
        (FINE + b"\n" + FINE * 2, "line 2: not valid JSON"),
        (b'{\n"1": {"turns": []}}', "line 1: not valid JSON.*one on each line or all in one array"),
        (b'{"turns": ["a", null]}', "line 1: each of `turns` must be text"),
        (b'{"source": {"x": null}}', "line 1: needs `turns`"),
        (b'{"source": "a", "id": true}', "line 1: `id` must be text or a whole number"),
        (b'{"source": "a", "id": 1.2345678901234567e18}', "line 1: `id` .*lost its last digits"),
        (b'{"source": "a", "id": ' + b"9" * 5000 + b"}", "line 1: .*5000 digits"),
        (b'{"dialogue": ["a", "b"], "target": "c"}', "line 1: a `dialogue` holds its own targets"),
        (b'{"dialogue": [' + b'"a",' * limits.DIALOGUE_TURNS + b'"a"]}', "line 1: `dialogue` has 1,001 turns"),
        (b'{"source": "' + b"a" * limits.TEXT_CHARACTERS + b'a"}', "line 1: `source` may have 1,000,000 characters"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_ambiguous_is_named_with_its_line(tmp_path, content, message):
    (tmp_path / "a.jsonl").write_bytes(content)
    with pytest.raises(InputError, match=rf"a\.jsonl, .*{message}"):
        examples_in(tmp_path / "a.jsonl")


def test_parquet_maps_are_segments_and_a_bad_table_is_named(tmp_path):
    path, schema = tmp_path / "a.parquet", pyarrow.schema({"source": pyarrow.map_(TEXT, TEXT)})
    assert examples_in(write_table(path, [{"source": {"b": "1", "a": "2"}}], schema))[0].source == {"b": "1", "a": "2"}
    with pytest.raises(InputError, match=r"a\.parquet, row 3: needs `turns`"):
        examples_in(write_table(path, [{"source": "a"}, {"source": "b"}, {"source": None}]))
    with pytest.raises(InputError, match="more than 500 bytes each"):
        list(read_records(write_table(path, [{"source": "a" * 1000}]), 500))
    pyarrow.parquet.write_table(pyarrow.table([["a"], ["b"]], ["source", "source"]), path)
    with pytest.raises(InputError, match="'source' is given twice"):
        examples_in(path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match=r"Cannot read .*a\.parquet as Parquet"):
        examples_in(path)


def test_a_split_may_be_in_shards_but_not_in_two_forms(tmp_path):
    write_table(tmp_path / "test-00001-of-00002.parquet", [{"source": "b"}])
    with pytest.raises(InputError, match="one of 2 files, but the folder has only 1"):
        examples_in(tmp_path)
    write_table(tmp_path / "test-00000-of-00002.PARQUET", [{"source": "a"}])
    assert [example.cue for example in examples_in(tmp_path)] == ["a", "b"]
    write_lines(tmp_path / "test.ndjson", {"source": "c"})
    with pytest.raises(InputError, match=r"test\.ndjson are both the split 'test'"):
        examples_in(tmp_path)


def test_a_whole_dialogue_gives_an_example_for_each_reply(tmp_path, caplog):
    records = [{"id": "d", "dialogue": ["a", "<speaker2> b", "c"], "knowledge": "k"}, {"dialogue": ["alone"]}]
    assert examples_in(write_lines(tmp_path / "a.jsonl", *records)) == [
        Example("d:1", ("a",), "k", None, "b", "d"),
        Example("d:2", ("a", "<speaker2> b"), "k", None, "c", "d"),
    ]
    assert "dropped 1 dialogue(s) with fewer than two turns" in caplog.text
    extra = {"turns": ["a"], "dialogue": "an extra field"}
    assert [example.turns for example in examples_in(write_lines(tmp_path / "a.jsonl", extra))] == [("a",)]


def test_a_repeated_response_is_refused_unless_examples_share_their_input(tmp_path, caplog):
    path = write_lines(tmp_path / "r.jsonl", *({"id": name, "response": "a"} for name in (1, 2, "1")))
    for known in (None, [Example("1"), Example("2")]):
        with pytest.raises(InputError, match=r"line 3: the id '1' already has a response.*line 1"):
            read_responses(path, known)
    twins = [Example.of({"turns": ["Hi."], "target": target}, "twin") for target in ("Hello.", "Go away.")]
    runs = read_responses(write_lines(path, *[{"id": twins[0].id, "response": "a"}] * 2), twins)
    assert runs[0].examples == twins and not caplog.text
    write_responses(path, runs)
    assert read_responses(path, None)[0].responses == ["a", "a"]
    read_responses(write_lines(path, {"id": twins[0].id, "response": "a"}), twins)
    assert "1 response(s) have an id that more examples share" in caplog.text


@pytest.mark.parametrize("form", ["{}", "[{}]"])
def test_nesting_is_limited_exactly_and_without_recursion(tmp_path, form):
    def nested(depth):
        path.write_text(form.format('{"extra": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"))
        return path

    path = tmp_path / "a.json"
    assert len(list(read_records(nested(limits.NESTING)))) == 1
    for depth in (limits.NESTING + 1, 100_000):
        for read in (read_json, lambda path: list(read_records(path))):
            with pytest.raises(InputError, match="line 1: nested more than 64 levels"):
                read(nested(depth))


@pytest.mark.parametrize("opening", ['{}\n{"source": "', '[{},\n{"source": "', '[{},\n{"turns": [""'])
def test_a_huge_record_is_refused_without_being_read(tmp_path, opening):
    (path := tmp_path / "a.json").write_text(opening + ("a  " if "source" in opening else ',""') * 1_000_000)
    tracemalloc.start()
    with pytest.raises(InputError, match=r"line 2.*more than 1,000 characters"):
        list(read_records(path, 1000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300_000


def test_a_huge_file_is_refused_by_its_size(tmp_path):
    (path := tmp_path / "a.json").touch()
    os.truncate(path, limits.FILE_BYTES + 1)
    with pytest.raises(InputError, match="has 1,000,000,001 bytes"):
        read_json(path)
