"""Other people's tokenizers: markers, missing characters, BERT's kind, and files that do not load."""

import http.server
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
import transformers

from seqknobs import Decoding, InputError, Knobs, Layout, Steerer
from seqknobs.checkpoints import storage
from seqknobs.model.variant import Variant
from tests.commands import fit
from tests.tiny import WORDS, theirs, write_lines

pytestmark = pytest.mark.filterwarnings("ignore:Recommended. pip install sacremoses")

CHINESE = ["红色的狐狸", "我们看见河 fox", "今天回家。"]
GREEDY = Decoding(temperature=0, max_new_tokens=8)


def ids_of(name, text, layout=None):
    return Steerer.load(name, layout, "cpu").spec.encode([{"source": text, "target": text}])


def with_bert_tokenizer(folder, **roles):
    tokens = ["[PAD]", "[unused1]", "[unused2]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "[EOS]", *WORDS, *"红色的."]
    tokenizer = transformers.BertTokenizer(vocab={token: n for n, token in enumerate(tokens)}, **roles)
    ids = {"pad_token_id": 0, "bos_token_id": 4, "eos_token_id": 5, "decoder_start_token_id": 5}
    sizes = {f"{side}_{key}": 2 for side in ("encoder", "decoder") for key in ("layers", "attention_heads", "ffn_dim")}
    torch.manual_seed(0)
    config = transformers.BartConfig(
        vocab_size=len(tokens), d_model=16, init_std=0.5, forced_eos_token_id=5, **ids, **sizes
    )
    model = transformers.BartForConditionalGeneration(config)
    model.final_logits_bias[0, [0, 3, 4, 6, 7]] = -99
    model.generation_config.max_length = 9
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module", params=["bart", "t5", "marian_separate"])
def marked(request, tiny, tmp_path_factory):
    """A model whose tokenizer has markers added, as those for question generation do."""
    folder = shutil.copytree(tiny(request.param, layers=1), tmp_path_factory.mktemp("marked") / "model")
    tokenizer, model = transformers.AutoTokenizer.from_pretrained(folder), theirs(folder)
    tokenizer.add_tokens(["<hl>", "<nl>"], special_tokens=True)
    model.resize_token_embeddings(len(tokenizer) + 4, mean_resizing=False)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder, tokenizer


def test_plain_reads_markers_as_transformers_does_but_not_what_frames_a_sequence(marked):
    folder, tokenizer = marked
    text = "the<hl>red<hl> fox <nl> a <unk> river"
    assert ids_of(folder, text).input_ids.tolist() == [tokenizer(text).input_ids]
    framed = ids_of(folder, "the old red fox saw </s> a <pad> near the river <hl>").input_ids[0].tolist()
    assert (framed.count(tokenizer.eos_token_id), framed.count(tokenizer.pad_token_id)) == (1, 0)
    dialogue = Steerer.load(folder, "kew2023", "cpu").spec.encode([{"turns": [text]}])
    assert tokenizer.convert_tokens_to_ids("<hl>") not in dialogue.input_ids


def test_generated_markers_are_shown_under_plain_only(tiny):
    checkpoint = storage.load(tiny("bart", layers=1))
    checkpoint.model.head.bias[checkpoint.spec.vocabulary["<mask>"]] = 99
    three = Decoding(temperature=0, max_new_tokens=3)  # The first is BOS.
    assert Steerer(checkpoint, "cpu").generate([{"source": "a fox"}], decoding=three) == ["<mask><mask>"]
    dialogue = Steerer(checkpoint.with_layout(Layout("kew2023")), "cpu")
    assert dialogue.generate([{"turns": ["a fox"]}], decoding=three) == [""]


def test_bart_base_fills_its_mask():
    text, tokenizer = "a cup of <mask>", transformers.AutoTokenizer.from_pretrained("facebook/bart-base")
    steerer = Steerer.load("facebook/bart-base", device="cpu")
    batch = steerer.spec.encode([{"source": text, "target": text}])
    assert batch.input_ids.tolist() == batch.labels.tolist() == [tokenizer(text).input_ids]
    assert "mask" not in steerer.generate(batch, decoding=GREEDY)[0]


def test_a_marker_that_the_model_has_no_row_for_stays_text(tiny, tmp_path):
    """As bart-large-cnn's mask."""
    folder = shutil.copytree(tiny("bart", layers=1), tmp_path / "model")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    expected = tokenizer("a <hl>").input_ids
    tokenizer.add_tokens(["<hl>"], special_tokens=True)
    tokenizer.save_pretrained(folder)
    assert ids_of(folder, "a <hl>").input_ids.tolist() == [expected]


def test_spaces_are_cleaned_as_the_tokenizer_asks_until_the_model_is_fine_tuned(tiny, tmp_path):
    folder = shutil.copytree(tiny("t5", layers=1), tmp_path / "model")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, clean_up_tokenization_spaces=True)
    tokenizer.save_pretrained(folder)
    ids = tokenizer("is that a fox ?").input_ids
    expected = tokenizer.decode(ids, skip_special_tokens=True)
    assert Steerer.load(folder, device="cpu").vocabulary.decode([ids]) == [expected] == ["is that a fox?"]
    trained = storage.load(folder).for_training(Layout("plain"), Variant())
    assert Steerer(trained, "cpu").vocabulary.decode([ids]) == ["is that a fox ?"]


@pytest.mark.parametrize("roles", [{}, {"eos_token": "[EOS]"}])
def test_a_bart_with_berts_tokenizer_takes_the_configs_ids(roles, tmp_path):
    folder, sources = with_bert_tokenizer(tmp_path, **roles), ["红色的 fox.", "we saw a river"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer(sources, padding=True, return_tensors="pt", return_token_type_ids=False)
    expected = tokenizer.batch_decode(theirs(folder).generate(**inputs), skip_special_tokens=True)
    steerer = Steerer.load(folder, device="cpu")
    assert steerer.generate([{"source": source} for source in sources]) == expected
    assert ids_of(folder, sources[0]).labels.tolist() == [tokenizer(sources[0]).input_ids]


@pytest.mark.parametrize("family", ["t5", "mbart50", "marian", "marian_separate", "pegasus", "bert"])
def test_fine_tuning_adds_missing_characters_and_transformers_has_them_too(tiny, family, tmp_path):
    name = with_bert_tokenizer(tmp_path / "start") if family == "bert" else tiny(family, layers=1)
    texts = ["юля fox", "a лиц"] if family == "bert" else CHINESE  # BERT puts spaces between Chinese characters.
    pairs = [{"source": f"{WORDS[n]} {text}", "target": text} for n, text in enumerate(texts)]
    for split in ("train", "valid"):
        write_lines(tmp_path / "data" / f"{split}.jsonl", pairs)
    languages = {"mbart50": ":ro_RO:de_DE", "marian": ":none"}.get(family, "")
    export = fit(tmp_path / "run", name + languages, tmp_path / "data", "--trainer.max_steps=1") / "export"

    steerer, tokenizer = Steerer.load(export, device="cpu"), transformers.AutoTokenizer.from_pretrained(export)
    for pair in pairs:
        batch, expected = steerer.spec.encode([pair]), tokenizer(pair["source"], text_target=pair["target"])
        assert (batch.input_ids[0].tolist(), batch.labels[0].tolist()) == (expected.input_ids, expected.labels)
        assert tokenizer.unk_token_id not in expected.input_ids + expected.labels
        assert steerer.vocabulary.decode([expected.labels]) == [pair["target"]]
        assert tokenizer.decode(expected.labels, skip_special_tokens=True) == pair["target"]
    loss = theirs(export)(batch.input_ids.long(), labels=batch.labels.long()).loss
    assert loss.item() == pytest.approx(-steerer.score([pair])[0].mean().item(), abs=1e-4)
    before = transformers.AutoTokenizer.from_pretrained(name)
    assert before.get_vocab().items() <= tokenizer.get_vocab().items()


def test_t5_small_learns_to_spell_chinese_and_keeps_its_other_ids():
    start = storage.load("google-t5/t5-small")
    english = [{"source": "Translate: <extra_id_0> isn't new.", "target": "Größe"}]
    before = start.spec.encode(english)
    dialogue = start.for_training(Layout(), Variant())  # New characters then come after added tokens.
    spelling = dialogue.for_training(Layout("plain"), Variant(), texts=CHINESE)
    trained, head = spelling.spec, spelling.model.head.weight.detach()
    after = trained.encode(english)
    assert torch.equal(before.input_ids, after.input_ids) and torch.equal(before.labels, after.labels)
    assert trained.vocabulary["<speaker2>"] == dialogue.spec.vocabulary["<speaker2>"]
    assert trained.vocabulary.decode(trained.vocabulary.encode(CHINESE)) == CHINESE
    # Some state of the decoder makes each the likeliest. T5's large rows hardly move in training.
    new = [trained.vocabulary[character] for character in CHINESE[0]]
    assert ((head[new] - head.mean(0)) @ head.T).argmax(1).tolist() == new


@pytest.mark.parametrize("family", ["t5", "marian_separate"])
def test_unknown_characters_are_counted_and_a_mostly_unknown_input_is_refused(tiny, family, caplog):
    steerer = Steerer.load(tiny(family, layers=1), device="cpu")
    steerer.generate([{"source": "the red 狐狸 saw a 河", "target": "a 河"}, {"source": "a fox"}], decoding=GREEDY)
    assert "3 unknown characters in inputs, 1 unknown character in targets" in caplog.text
    with pytest.raises(InputError, match=r"Example zh: 5 of its 8 characters.*红色的狐狸.*fine-tune"):
        steerer.generate([{"source": "a fox"}, {"id": "zh", "source": "fox 红色的狐狸"}], decoding=GREEDY)


def test_a_dialogues_speaker_tags_are_not_counted_as_unknown(tiny):
    steerer = Steerer.load(tiny("t5", layers=1), "kew2023", "cpu")  # Like the published one, it lacks `<`.
    assert steerer.spec.encode([{"turns": ["<speaker2> a", "fox"]}]).cuts == {}
    with pytest.raises(InputError, match="5 of its 6 characters"):
        steerer.run([{"turns": ["<speaker2> a", CHINESE[0]]}], [(Knobs(), 0)], GREEDY)


@pytest.mark.parametrize(
    ("family", "exported", "file"),
    [
        ("t5", False, "tokenizer.json"),
        ("t5", True, "tokenizer.json"),
        ("bart", False, "tokenizer_config.json"),
        ("bart", False, "generation_config.json"),
        ("bart", False, "config.json"),
        ("bart", False, "model.safetensors"),
        ("marian_separate", False, "target_vocab.json"),
        ("marian_separate", False, "source.spm"),
    ],
)
def test_a_truncated_file_is_named_with_the_remedy(tiny, family, exported, file, tmp_path):
    folder = Path(shutil.copytree(tiny(family, layers=1), tmp_path / "model"))
    if exported:
        storage.export(storage.load(folder), folder := tmp_path / "export")
    content = (folder / file).read_bytes()
    (folder / file).write_bytes(content[: len(content) // 2])
    with pytest.raises(InputError, match=f"{'SentencePiece' if '.spm' in file else file}.*download or copy it again"):
        Steerer.load(folder)


class GatedHub(http.server.BaseHTTPRequestHandler):
    """Answers as the hub does to someone who is not logged in."""

    def do_GET(self):
        self.send_response(401)
        self.send_header("X-Error-Code", "GatedRepo" if "gated" in self.path else "RepoNotFound")
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_HEAD = do_GET


LOAD = """
from seqknobs import InputError, Steerer
for name in ("someone/gated", "someone/private"):
    try:
        Steerer.load(name)
    except InputError as error:
        print(error)
"""


def test_a_gated_or_private_model_says_how_to_get_access(tmp_path):
    with http.server.HTTPServer(("127.0.0.1", 0), GatedHub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        settings = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path), "no_proxy": "*"}
        ran = subprocess.run([sys.executable, "-c", LOAD], env=os.environ | settings, capture_output=True, text=True)
        hub.shutdown()
    gated, private = ran.stdout.splitlines()
    assert "someone/gated: it is gated. Ask for access" in gated and "hf auth login" in gated
    assert "Check the name; if it is private" in private and "HF_TOKEN" in private


def test_t5_refuses_a_text_that_would_not_fit_in_memory_until_given_a_limit(tiny):
    book = [{"id": "book", "source": "fox " * 9_000}]
    with pytest.raises(InputError, match=r"book: its source has 9,001 tokens.*memory.*8,192.*max_source_tokens"):
        Steerer.load(tiny("t5", layers=1), device="cpu").spec.encode(book)
    patient = Steerer.load(tiny("t5", layers=1), Layout("plain", max_source_tokens=8_500), "cpu")
    assert patient.spec.encode(book).input_ids.shape == (1, 8_500)
