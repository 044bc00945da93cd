"""Our transformer against transformers', and its way to and from their files."""

import json

import pytest
import torch
import transformers

from seqknobs import Decoding, InputError, Knobs, Layout, Steerer, storage
from seqknobs.checkpoint import FORMAT, Blueprint
from seqknobs.mini import MiniBart
from seqknobs.model.dropout import Dropout
from seqknobs.steered import SteeredDecoder
from seqknobs.variant import Variant
from seqknobs.vocabulary import Vocabulary
from tests import reference
from tests.tiny import documents, theirs

REAL = ["facebook/bart-base", "google-t5/t5-small", "google/flan-t5-small"]


@torch.no_grad()
def their_logits(model, batch):
    return model(batch.input_ids, (~batch.hidden).long(), decoder_input_ids=batch.decoder_input_ids).logits


@torch.no_grad()
def our_logits(model, batch):
    return model.eval()(batch.input_ids, batch.decoder_input_ids, batch.hidden)


def difference(a, b):
    return (a - b).abs().max().item()


def test_logits_match_transformers(tiny, family):
    ours, model = storage.load(tiny(family)), theirs(tiny(family))
    batch = ours.blueprint.encode(documents(5))[:]
    assert difference(our_logits(ours.model, batch), their_logits(model, batch)) < 1e-4
    # The control: a conversion that swaps queries and keys in one layer does not pass.
    weight = ours.model.decoder.layers[1].self_attention.query_key_value.weight.data
    weight.copy_(torch.cat([weight.chunk(3)[n] for n in (1, 0, 2)]))
    assert difference(our_logits(ours.model, batch), their_logits(model, batch)) > 1e-3


def test_long_inputs_take_the_fused_kernel_and_match(tiny):
    ours = storage.load(tiny("t5"))
    batch = ours.blueprint.encode([{"source": "a red fox " * n, "target": "home " * 280} for n in (100, 20)])[:]
    assert difference(our_logits(ours.model, batch), their_logits(theirs(tiny("t5")), batch)) < 1e-4


@pytest.mark.parametrize("name", REAL)
def test_published_models_match_and_survive_new_tokens_and_an_export(name, tmp_path):
    ours = storage.load(name)
    examples = [
        {"source": "The fox went home. It was late.", "target": "A fox."},
        {"source": "Hi", "target": "Hello you"},
    ]
    batch, known = ours.blueprint.encode(examples)[:], len(ours.blueprint.vocabulary)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    assert batch.input_ids.tolist() == tokenizer([e["source"] for e in examples], padding=True).input_ids
    expected = their_logits(theirs(name), batch)
    errors = [difference(our_logits(model, batch), expected) for model in (ours.model, Steerer(ours, "cpu").model)]
    print(f"largest difference: {max(errors):.1e}")
    assert max(errors) < 1e-4
    storage.export(ours.for_training(Layout(), Variant()), tmp_path / "export", Decoding())
    assert difference(their_logits(theirs(tmp_path / "export"), batch)[..., :known], expected[..., :known]) < 1e-4
    exported = transformers.AutoTokenizer.from_pretrained(tmp_path / "export")
    assert exported("It's <speaker2>").input_ids[-2] == known + 1
    assert exported("It's late.").input_ids == tokenizer("It's late.").input_ids


def test_gradients_match_transformers(tiny, family):
    ours, model = storage.load(tiny(family)), theirs(tiny(family))
    batch = ours.blueprint.encode(documents(4))[:]
    losses = ours.model.eval().losses(batch.input_ids, batch.decoder_input_ids, batch.labels, batch.hidden)
    (losses.sum() / (batch.labels >= 0).sum()).backward()
    model(batch.input_ids, (~batch.hidden).long(), labels=batch.labels).loss.backward()
    expected = model.get_input_embeddings().weight.grad
    assert difference(ours.model.embedding.weight.grad, expected) < 1e-4 * expected.abs().max()


def test_cached_steps_equal_one_uncached_pass(tiny, family):
    steerer = Steerer.load(tiny(family), device="cpu")
    batch, rows = steerer.blueprint.encode(documents(3))[:], torch.arange(3)
    steering = steerer.steering([Knobs()], batch.segment_names, batch.labels.shape[1])
    decoder = SteeredDecoder(steerer.model, steering, steerer.encode(batch), batch.segments, rows, rows * 0)
    ids = batch.decoder_input_ids
    parts = torch.arange(ids.shape[1]).tensor_split([2, 3, 4, 5])
    steps = torch.cat([decoder(ids[:, positions], positions, int(positions[-1]) + 1) for positions in parts], 1)
    assert difference(steerer.model.logits(steps), our_logits(steerer.model, batch)) < 1e-4


def test_export_opens_in_transformers_and_here(tiny, family, tmp_path):
    trained = storage.load(tiny(family)).for_training(Layout(knowledge_last=True), Variant())
    storage.export(trained, tmp_path / "export", Decoding(top_p=0.8, max_new_tokens=33))
    batch, stock = storage.load(tiny(family)).blueprint.encode(documents(3))[:], theirs(tmp_path / "export")
    assert difference(their_logits(stock, batch), our_logits(trained.model, batch)) < 1e-4
    known = len(trained.blueprint.vocabulary) - 2
    before = their_logits(theirs(tiny(family)), batch)
    assert difference(their_logits(stock, batch)[..., :known], before[..., :known]) < 1e-4
    settings = stock.generation_config
    assert (settings.top_p, settings.top_k, settings.num_beams, settings.max_new_tokens) == (0.8, 0, 1, 33)
    again = storage.load(tmp_path / "export")
    assert again.blueprint.layout == Layout(knowledge_last=True)
    assert torch.equal(our_logits(again.model, batch), our_logits(trained.model, batch))


@pytest.mark.parametrize(
    ("variant", "options"),
    [
        (Variant(parallel_decoder=True), {"parallel": True}),
        (Variant(cross_attention_layers="top"), {"crossed": [2, 3]}),
        (Variant(cross_attention_layers="bottom"), {"crossed": [0, 1]}),
        (Variant(cross_attention_layers="alternate", parallel_decoder=True), {"crossed": [1, 3], "parallel": True}),
    ],
)
def test_variants_match_the_reference_and_transformers_refuses_them(tiny, family, variant, options, tmp_path):
    storage.export(storage.load(tiny(family)).for_training(Layout("plain"), variant), tmp_path / "v", Decoding())
    ours, model = storage.load(tmp_path / "v"), theirs(tiny(family))
    batch = ours.blueprint.encode(documents(1))[:]
    memory, ids = reference.encode(model, batch.input_ids)[0], batch.decoder_input_ids[0]
    expected = reference.log_probs(model, memory, ids, **options)
    assert difference(our_logits(ours.model, batch)[0].log_softmax(-1), expected) < 1e-4
    assert difference(expected, reference.log_probs(model, memory, ids)) > 0.01
    kept = {int(name.split(".")[2]) for name in ours.model.state_dict() if "cross" in name}
    assert kept == set(options.get("crossed", range(4)))
    for loader in (transformers.AutoModelForSeq2SeqLM, type(model)):
        with pytest.raises((ValueError, OSError)):
            loader.from_pretrained(tmp_path / "v")


def test_random_self_attention_changes_nothing_else(tiny, family):
    before = storage.load(tiny(family)).model.state_dict()
    after = storage.load(tiny(family)).for_training(Layout("plain"), Variant(random_self_attention=True))
    changed = {name for name, weight in after.model.state_dict().items() if not torch.equal(weight, before[name])}
    assert changed == {name for name in before if name.startswith("decoder") and "self_attention" in name}


@pytest.mark.parametrize(
    ("variant", "total", "trainable"),
    [
        (Variant(), 406, 406),
        (Variant(cross_attention_only=True), 406, 254),
        (Variant(cross_attention_layers="top"), 381, 381),
        (Variant(cross_attention_layers="alternate", cross_attention_only=True), 381, 228),
    ],
)
def test_parameter_counts_of_table_18(tiny, variant, total, trainable):
    vocabulary = storage.load(tiny("bart")).blueprint.vocabulary
    counts = Blueprint(transformers.BartConfig().to_dict(), vocabulary, variant=variant).parameter_counts()
    assert counts == pytest.approx({"parameters": total * 1e6, "trainable": trainable * 1e6}, abs=1e6)


def test_the_mini_model_has_the_papers_size():
    blueprint = MiniBart().build(Vocabulary.train(["a"], 300)).blueprint
    full = Blueprint(blueprint.config | {"vocab_size": 4096}, blueprint.vocabulary)
    assert full.parameter_counts()["parameters"] == 995_840


def test_dropout_keeps_the_rate_and_the_mean():
    torch.manual_seed(0)
    dropped = Dropout(0.1)(torch.ones(301, 999))
    assert (dropped == 0).float().mean().item() == pytest.approx(0.1, abs=0.003)
    assert dropped.mean().item() == pytest.approx(1, abs=0.003)
    assert not torch.equal(dropped, Dropout(0.1)(torch.ones(301, 999)))


def test_what_is_not_a_model_is_refused_by_name(tiny, tmp_path):
    transformers.GPT2Config().save_pretrained(tmp_path / "gpt")
    theirs(tiny("bart")).save_pretrained(tmp_path / "untokenised")
    (tmp_path / "text.ckpt").write_text("hello")
    storage.export(storage.load(tiny("bart")), tmp_path / "newer", Decoding())
    config = json.loads((tmp_path / "newer/config.json").read_text())
    config["seqknobs"]["format"] = FORMAT + 1
    (tmp_path / "newer/config.json").write_text(json.dumps(config))
    causes = {"gpt": "gpt2 model", "untokenised": "no tokenizer", "text.ckpt": "damaged", "absent": "does not exist"}
    for name, cause in (causes | {".": "no config.json", "newer": "Upgrade"}).items():
        with pytest.raises(InputError, match=cause):
            Steerer.load(tmp_path / name)
