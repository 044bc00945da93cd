import json
import logging
import math
import os
import random
import re
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqknobs.datamodules import knowledge, topical_chat
from seqknobs.datamodules.download import download
from seqknobs.datamodules.splits import Splits
from seqknobs.errors import InputError
from tests.forks import FORKS, kill, room_for, start, together

CONVERSATIONS = "conversations/train.json"
PRE_BUILD = "reading_sets/pre-build/train.json"
POST_BUILD = "reading_sets/post-build/train.json"
ENRICHED = "TopicalChatEnriched/train.json"
WIKI = "src/wiki/wiki.json"
SHORT, SUMMARY = "shortened_wiki_lead_section", "summarized_wiki_lead_section"
OTTERS, KITES = "Otters are mammals.Otters  swim in rivers.", "Kites need wind. Kites have tails."
TURNS = [
    (1, " Hello\nthere. "),
    (2, "Hi."),
    (2, "Are you still there at all today?"),
    (1, "Yes."),
    (2, "Good."),
    (1, "Did you know otters hold  hands? Really?"),
    (2, "The zoo opened a pool."),
    (1, "I hear they swim in rivers. Did you know otters hold hands?"),
    (2, "Kites do not hold hands, but have tails."),
]


def clone_files():
    """One conversation at each level of knowledge."""
    content = [{"agent": f"agent_{agent}", "message": message} for agent, message in TURNS]
    pointers = [{}] * 5 + [
        {"ds": "wiki", "section": "FS1", "start_index": 7, "end_index": 18},
        {"ds": "article", "section": "AS1", "start_index": 0, "end_index": 11},
        {"ds": "article", "section": "AS3", "start_index": 0, "end_index": 11},
        {"ds": "fun_facts", "section": "FS1", "index": 1},
    ]
    annotated = [
        {**turn, "message": turn["message"].split(" ", 1), "gt_turn_ks": pointer}
        for turn, pointer in zip(content, pointers, strict=True)
    ]
    built = {
        "config": "A",
        "agent_1": {"FS1": {SHORT: OTTERS, "fun_facts": ["otters hold hands. Even asleep"]}},
        "agent_2": {"FS1": {SUMMARY: KITES, "fun_facts": ["silk was used", "paper came\nlater"]}},
        "article": {"AS1": "It is news. The zoo opened its pool."},
    }
    bare = {"agent_1": {"FS1": {SHORT: 7, "fun_facts": ["t3_a"]}}, "agent_2": {"FS1": {SUMMARY: 7, "fun_facts": []}}}
    return {
        CONVERSATIONS: {"c": {"content": content}},
        ENRICHED: {"c": {"content": annotated}},
        POST_BUILD: {"c": built},
        PRE_BUILD: {"c": bare},
        WIKI: {SHORT: {OTTERS: 7}, SUMMARY: {KITES: 7}},
    }


def write_clone(root, files, without=()):
    for name in files.keys() - set(without):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(json.dumps(files[name]))
    return root


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def knowledge_of(root):
    return [example.knowledge for example in Splits(root).read("train")]


def test_an_example_is_each_turn_with_five_before_it(tmp_path):
    examples = Splits(write_clone(tmp_path, clone_files(), without=[ENRICHED])).read("train")
    assert [(example.id, example.conversation) for example in examples] == [(f"c:{n}", "c") for n in (5, 6, 7, 8)]
    assert examples[0].turns == (
        "<speaker1> Hello there.",
        "<speaker2> Hi.",
        "<speaker2> Are you still there at all today?",
        "<speaker1> Yes.",
        "<speaker2> Good.",
    )
    assert examples[0].target == "Did you know otters hold hands? Really?"
    assert examples[1].turns == (*examples[0].turns[1:], f"<speaker1> {examples[0].target}")


def test_a_blank_turn_is_no_target(tmp_path):
    files = clone_files()
    files[CONVERSATIONS]["c"]["content"][6]["message"] = " "
    examples = Splits(write_clone(tmp_path, files, without=[ENRICHED])).read("train")
    assert [example.id for example in examples] == ["c:5", "c:7", "c:8"]


def test_annotations_come_first_and_a_missing_article_is_counted(tmp_path, caplog):
    splits = Splits(write_clone(tmp_path, clone_files()))
    with caplog.at_level(logging.INFO, "seqknobs"):
        examples = splits.read("train")
        assert splits.read("train") is examples
    assert [example.knowledge for example in examples] == ["are mammals", "It is news.", "", "paper came later"]
    assert examples[0].target == "Did you know otters hold hands? Really?"
    assert caplog.messages == [splits.describe("train")]
    assert re.fullmatch(r"train: 4 examples, .*Enriched.* \(1 with no knowledge\)", caplog.messages[0])


def test_post_build_knowledge_is_what_the_speaker_could_read(tmp_path):
    files = clone_files()
    chosen = knowledge_of(write_clone(tmp_path, files, without=[ENRICHED]))
    assert chosen == [
        "otters hold hands. Even asleep",
        "The zoo opened its pool.",
        "Otters swim in rivers.",
        "Kites have tails.",
    ]
    files[POST_BUILD]["c"]["config"] = "C"
    assert "zoo" not in knowledge_of(write_clone(tmp_path, files, without=[ENRICHED]))[1]


def test_a_bare_clone_uses_wikipedia_even_beside_annotations(tmp_path):
    root = write_clone(tmp_path, clone_files(), without=[POST_BUILD])
    expected = ["Otters are mammals.", "Kites need wind.", "Otters swim in rivers.", "Kites have tails."]
    assert knowledge_of(root) == expected
    assert "Wikipedia" in Splits(root).describe("train")


words = st.lists(st.sampled_from(["ant", "bee", "cat", "dog", "elk", "?"]), min_size=1, max_size=5).map(" ".join)


@given(st.lists(st.tuples(words, st.lists(words, max_size=4)), max_size=5))
def test_selection_has_the_highest_cosine_by_the_textbook_formula(pairs):
    documents = {passage for _, group in pairs for passage in group}
    frequency = Counter(word for passage in documents for word in set(passage.split()) - {"?"})

    def unit_vector(text):
        counts = Counter(word for word in text.split() if word in frequency)
        vector = {word: n * (math.log((1 + len(documents)) / (1 + frequency[word])) + 1) for word, n in counts.items()}
        return {word: weight / math.hypot(*vector.values()) for word, weight in vector.items()}

    def cosine(one, other):
        return sum(weight * unit_vector(other).get(word, 0) for word, weight in unit_vector(one).items())

    chosen = knowledge.most_similar([response for response, _ in pairs], [group for _, group in pairs])
    for (response, group), passage in zip(pairs, chosen, strict=True):
        assert passage in (group or [""])
        assert cosine(response, passage) == pytest.approx(max((cosine(response, text) for text in group), default=0))


def test_preparation_happens_once_for_each_content_and_version(tmp_path, monkeypatch):
    monkeypatch.setenv("SEQKNOBS_CACHE", str(tmp_path / "cache"))
    prepared, prepare = [], topical_chat._prepare
    monkeypatch.setattr(topical_chat, "_prepare", lambda files: prepared.append(files) or prepare(files))
    files = clone_files()
    roots = [write_clone(tmp_path / name, files) for name in "abcd"]
    with ThreadPoolExecutor() as pool:
        first, *others = pool.map(knowledge_of, roots)
    assert (others, len(prepared)) == ([first] * 3, 1)
    files[POST_BUILD]["c"]["article"]["AS1"] = "It is gone."
    assert (knowledge_of(write_clone(roots[0], files))[1], len(prepared)) == ("It is gone.", 2)
    monkeypatch.setattr(topical_chat, "_PREPARATION_VERSION", -1)
    assert (knowledge_of(roots[1]), len(prepared)) == (first, 3)


def test_jobs_that_start_together_prepare_once(tmp_path, monkeypatch):
    def slowly(files):
        (tmp_path / f"prepared by {os.getpid()}").touch()
        time.sleep(0.2)
        return prepare(files)

    def job():
        assert knowledge_of(root)[0] == "are mammals"

    monkeypatch.setenv("SEQKNOBS_CACHE", str(tmp_path / "cache"))
    root, prepare = write_clone(tmp_path / "clone", clone_files()), topical_chat._prepare
    monkeypatch.setattr(topical_chat, "_prepare", slowly)
    assert together(4, job) == [0] * 4
    assert len(list(tmp_path.glob("prepared by *"))) == 1


def test_an_edit_is_noticed_with_the_same_size_and_time_or_while_preparing(tmp_path, monkeypatch):
    def edit(old, new):
        before = path.stat()
        path.write_text(path.read_text().replace(old, new))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    path, prepare = write_clone(tmp_path, clone_files()) / POST_BUILD, topical_chat._prepare
    assert knowledge_of(tmp_path)[1] == "It is news."
    edit("news", "mine")
    with monkeypatch.context() as patch, pytest.raises(InputError, match="changed while they were read"):
        patch.setattr(topical_chat, "_prepare", lambda files: edit("mine", "lost") or prepare(files))
        knowledge_of(tmp_path)
    edit("lost", "mine")
    assert knowledge_of(tmp_path)[1] == "It is mine."


def test_twenty_kills_and_a_full_disk_leave_no_corrupt_examples(tmp_path, monkeypatch):
    def job(started):
        started.set()
        knowledge_of(root)

    root, chance = write_clone(tmp_path / "clone", clone_files()), random.Random(0)
    expected = Splits(root).read("train")
    for number in range(20):
        monkeypatch.setenv("SEQKNOBS_CACHE", str(tmp_path / f"cache {number}"))
        process = start(job, started := FORKS.Event())
        assert started.wait(60)
        time.sleep(chance.uniform(0, 0.01))
        kill(process)
        assert Splits(root).read("train") == expected
    monkeypatch.setenv("SEQKNOBS_CACHE", str(tmp_path / "full"))
    with pytest.raises(InputError, match=r"Cannot write .*train-\w+\.json: File too large"), room_for(500):
        knowledge_of(root)
    assert Splits(root).read("train") == expected


@pytest.mark.parametrize(
    ("name", "keys", "value", "message"),
    [
        (CONVERSATIONS, ["c"], {}, "conversation c: `content` is missing"),
        (CONVERSATIONS, ["c", "content"], "text", "conversation c: .*list of turns"),
        (CONVERSATIONS, ["c", "content", 2, "agent"], "bob", "conversation c, turn 2: .*'bob'"),
        (CONVERSATIONS, ["c", "content", 6, "message"], None, "conversation c, turn 6: .*must be text"),
        (CONVERSATIONS, ["d"], {"content": []}, "conversation d: it has no reading set"),
        (POST_BUILD, ["c", "agent_2", "FS1", "fun_facts"], "text", "conversation c: .*must be a list"),
        (POST_BUILD, ["c", "agent_1", "FS1", SHORT], 7, "conversation c: not in Topical-Chat's format"),
        (PRE_BUILD, ["c", "agent_1", "FS1", SHORT], 8, "conversation c: .*id 8"),
        (ENRICHED, ["c", "content", 8, "gt_turn_ks", "index"], 9, "conversation c, turn 8"),
        (ENRICHED, ["c", "content", 8, "gt_turn_ks", "ds"], "book", "conversation c, turn 8.*'book'"),
    ],
)
def test_a_malformed_clone_is_named(tmp_path, name, keys, value, message):
    files = clone_files()
    holder = files[name]
    for key in keys[:-1]:
        holder = holder[key]
    holder[keys[-1]] = value
    write_clone(tmp_path, files, without={ENRICHED: [], PRE_BUILD: [POST_BUILD]}.get(name, [ENRICHED]))
    with pytest.raises(InputError, match=f"{name}, {message}"):
        Splits(tmp_path).read("train")


def test_paths_that_hold_no_data_are_refused(tmp_path):
    write_clone(tmp_path / "clone", clone_files())
    for root, message in [
        (tmp_path / "absent", "absent' does not exist"),
        ("", "does not exist"),
        (tmp_path, "holds no data"),
        (tmp_path / "clone/conversations", "Give the clone itself"),
        (tmp_path / "clone" / CONVERSATIONS, "Give the clone itself"),
    ]:
        with pytest.raises(InputError, match=message):
            Splits(root)


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.removeprefix("/mirror/")
            server.requests.append(name)
            body = b"<html>" if server.fault == "page" else json.dumps(clone_files()[name]).encode()
            self.send_response(404 if server.fault == "missing" else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:20] if server.fault == "cut" else body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.fault = [], None
        monkeypatch.setenv("SEQKNOBS_TOPICAL_CHAT_URL", f"http://127.0.0.1:{server.server_port}/mirror/")
        monkeypatch.setenv("SEQKNOBS_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_only_the_needed_files_are_downloaded_and_only_once(mirror, tmp_path, capsys):
    splits = Splits(None)
    with pytest.raises(InputError, match="train, valid_freq, valid_rare, test_freq, test_rare"):
        splits.read("tset")
    assert mirror.requests == []
    bare_clone = write_clone(tmp_path / "clone", clone_files(), without=[POST_BUILD])
    assert splits.read("train") == Splits(bare_clone).read("train")
    assert mirror.requests == [CONVERSATIONS, PRE_BUILD, WIKI]
    assert f"Downloading {WIKI}: 100%" in capsys.readouterr().err
    mirror.shutdown()
    mirror.server_close()
    assert Splits(None).read("train") == splits.read("train")


@pytest.mark.parametrize(("fault", "reason"), [("missing", "404"), ("cut", "cut short"), ("page", "not JSON")])
def test_a_failed_download_keeps_nothing(mirror, tmp_path, fault, reason):
    mirror.fault = fault
    with pytest.raises(InputError, match=f"{CONVERSATIONS}: .*{reason}"):
        Splits(None).read("train")
    assert not list(tmp_path.rglob("*.json"))
    mirror.fault = None
    assert len(Splits(None).read("train")) == 4


def test_jobs_that_start_together_download_once(mirror):
    assert together(3, lambda: download(WIKI)) == [0] * 3
    assert mirror.requests == [WIKI]


def test_a_folder_of_prepared_files(tmp_path):
    record = {"turns": ["<speaker2> Hi."], "knowledge": None, "target": "<speaker1> Hello."}
    write_lines(tmp_path / "train.json", [record, record])
    write_lines(tmp_path / "test_freq.JSONL", [{"source": "a"}])
    write_lines(tmp_path / "empty.jsonl", [])
    splits = Splits(tmp_path)
    read = [(example.turns, example.knowledge, example.target) for example in splits.read("train")]
    assert read == [(("<speaker2> Hi.",), "", "Hello.")] * 2
    assert splits.describe("train").endswith("(2 with no knowledge)")
    assert splits.describe("test").startswith("test_freq: 1 example,")
    for split in ("valid", "empty"):
        with pytest.raises(InputError, match=f"'{split}'.* empty, test_freq, train"):
            splits.read(split)
    write_lines(tmp_path / "train.jsonl", [record])
    with pytest.raises(InputError, match="both the split 'train'"):
        Splits(tmp_path).read("train")


def test_valid_prefers_its_very_name(tmp_path):
    for name in ("dev", "val", "validation", "valid_freq", "valid"):
        write_lines(tmp_path / f"{name}.jsonl", [{"id": name, "source": "a"}])
        assert Splits(tmp_path).read("valid")[0].id == name


def test_a_repeated_id_names_both_lines(tmp_path):
    path = write_lines(tmp_path / "a.jsonl", [{"id": given, "source": "a"} for given in (0, 1, "0")])
    with pytest.raises(InputError, match=r"line 3: the id '0' .*line 1"):
        Splits(path).read("test")


@given(conversations=st.lists(st.none() | st.integers(0, 12), min_size=2, max_size=40), chance=st.randoms())
def test_one_file_is_divided_whatever_its_order(tmp_path_factory, conversations, chance):
    path = tmp_path_factory.getbasetemp() / "divided.jsonl"
    records = [{"turns": [str(n)], "conversation": conversation} for n, conversation in enumerate(conversations)]
    splits = Splits(write_lines(path, records))
    train, valid = splits.read("train"), splits.read("valid")
    assert train and valid
    assert Counter(train + valid) == Counter(splits.read("test_rare"))
    if len(set(conversations)) > 1:
        assert {example.conversation for example in train} & {example.conversation for example in valid} <= {None}
    chance.shuffle(records)
    assert set(Splits(write_lines(path, records)).read("valid")) == set(valid)


def test_a_tenth_is_held_out_even_beside_a_huge_conversation(tmp_path):
    records = [{"turns": [str(n)], "conversation": min(n // 2, 50)} for n in range(200)]
    splits = Splits(write_lines(tmp_path / "a.jsonl", records))
    assert [len(splits.read(split)) for split in ("train", "valid", "test")] == [180, 20, 200]
    assert "90/10" in splits.describe("valid") and "whole" in splits.describe("test")


def test_a_single_example_serves_both_splits_with_a_warning(tmp_path, caplog):
    splits = Splits(write_lines(tmp_path / "a.jsonl", [{"turns": ["<speaker1> What do you think of kites?"]}]))
    assert splits.read("train") == splits.read("valid") == splits.read("test")
    assert caplog.text.count("train and valid are the same") == 1
    assert splits.questions() == ["What do you think of kites?"]


def test_questions_are_the_distinct_long_ones_of_the_targets(tmp_path):
    assert Splits(write_clone(tmp_path, clone_files())).questions() == ["Did you know otters hold hands?"]


def test_the_bundled_sample_is_grounded():
    splits = Splits(Path(__file__).parents[2] / "sample")
    assert all(example.knowledge for split in ("train", "valid", "test") for example in splits.read(split))


def test_real_splits_have_the_published_sizes_and_overlap(real_data):
    from rouge_score.rouge_scorer import RougeScorer

    splits = Splits(real_data / "Topical-Chat")
    # Kew & Sennrich's Table 2, and the 0.2 that Hazarika et al. report.
    assert (len(splits.read("valid")), len(splits.read("test"))) == (8986, 9065)
    scorer = RougeScorer(["rougeL"])
    scores = [scorer.score(each.knowledge, each.target)["rougeL"].fmeasure for each in splits.read("test")[:2000]]
    assert sum(scores) / len(scores) == pytest.approx(0.2, abs=0.015)
