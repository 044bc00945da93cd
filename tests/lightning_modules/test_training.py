"""Fine-tuning, the probe and prediction, through the command line."""

import csv
import json
import re
import shutil

import pytest
import torch
import transformers
from lightning import Callback, Trainer
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from seqknobs import Decoding, Knobs, Layout, Steerer
from seqknobs.callbacks import Checkpoints
from seqknobs.checkpoints import storage
from seqknobs.cli import main
from seqknobs.datamodules.dialogue import DialogueData
from seqknobs.lightning_modules import FineTuner
from seqknobs.model.variant import Variant
from tests.commands import assert_same_weights, command, fit, run_of, weights_of
from tests.tiny import dialogues, documents, read_lines, theirs, write_lines

PROBE = ["--probe=CtxAugProbe", "--probe.decoding.max_new_tokens=6", "--probe.share=1", "--probe.growth=2"]
QUESTIONS = '--probe.knobs={"question_rate": {"code": {"phrases": "training_questions", "sample": 3, "bias": 5}}}'


class Modes(Callback):
    seen = []  # noqa: RUF012

    def on_before_backward(self, trainer, pl_module, loss):
        self.seen.append(all(module.training for module in pl_module.modules()))


@pytest.fixture(scope="module")
def probed(tiny, data, tmp_path_factory):
    options = ["--trainer.accumulate_grad_batches=2", "--trainer.max_steps=5", f"--trainer.callbacks={__name__}.Modes"]
    return fit(tmp_path_factory.mktemp("run"), tiny("bart"), data, *options, *PROBE, QUESTIONS), options


def test_a_run_leaves_checkpoints_and_an_export_that_agree(probed):
    run, examples = probed[0], dialogues(3)
    assert torch.load(run / "checkpoints/last.ckpt", weights_only=True)["global_step"] == 5
    scores = [Steerer.load(run / name).score(examples) for name in ("checkpoints/best.ckpt", "export")]
    torch.testing.assert_close(*scores)
    assert Steerer.load(run / "export").spec.encode(examples).input_ids.shape == (3, 163)


def test_the_probe_fires_at_optimizer_steps_and_draws_both_curves_on_one_chart(probed):
    rows = list(csv.DictReader((probed[0] / "probe.csv").open()))
    assert [int(row["step"]) for row in rows] == [0, 1, 2, 4, 5]
    for curve in ("plain", "ctxaug"):
        events = (
            EventAccumulator(str(probed[0] / f"probe_question_rate_{curve}")).Reload().Scalars("probe/question_rate")
        )
        assert [event.value for event in events] == pytest.approx([float(row[curve]) for row in rows])
    text = EventAccumulator(str(probed[0])).Reload().Tensors("probe/question_rate_responses/text_summary")[-1]
    expected = Steerer.load(probed[0] / "checkpoints/last.ckpt").generate(
        dialogues(7, 1), None, Decoding(max_new_tokens=6)
    )
    assert f"plain:    {' '.join(expected[0].split())}" in text.tensor_proto.string_val[0].decode()


def test_the_probe_leaves_training_as_it_is(probed, tiny, data, tmp_path):
    assert Modes.seen and all(Modes.seen)
    assert_same_weights(probed[0], fit(tmp_path, tiny("bart"), data, *probed[1]), atol=0)


def test_validation_perplexity_is_that_of_the_scores(probed, data, tmp_path):
    checkpoint = probed[0] / "checkpoints/last.ckpt"
    cli = command("validate", f"--ckpt_path={checkpoint}", f"--data.root={data}", "--data.batch_size=3", root=tmp_path)
    expected = (-torch.cat(Steerer.load(checkpoint).score(dialogues(7, 1))).mean()).exp()
    assert cli.trainer.callback_metrics["valid/perplexity"].item() == pytest.approx(expected.item(), rel=1e-4)


def test_flags_steer_predict_whatever_the_checkpoint_was_trained_with(tiny, data, tmp_path):
    source = shutil.copytree(tiny("t5"), tmp_path / "source")
    run = fit(tmp_path, source, data, "--model.decoding.num_beams=2", "--model.knobs.bias.history=9")
    shutil.rmtree(source)
    checkpoint = run / "checkpoints/last.ckpt"
    flags = ["--model.knobs=configs/knobs/gradual_knowledge.yaml", "--model.decoding.num_beams=3", "--model.seed=4"]
    command("predict", f"--ckpt_path={checkpoint}", f"--data.root={data}", *flags, root=tmp_path)
    lines, examples = read_lines(run_of(tmp_path, 1) / "responses.jsonl"), dialogues(7, 2)
    knobs = Knobs(bias={"knowledge": {0: 0, 10: 5}})
    assert [line["response"] for line in lines] == Steerer.load(checkpoint).generate(
        examples, knobs, Decoding(num_beams=3), 4
    )
    assert [line["id"] for line in lines] == [example["id"] for example in examples]
    assert json.loads((run_of(tmp_path, 1) / "settings.json").read_text())["decoding"]["num_beams"] == 3


def test_a_checkpoint_made_from_python_loads_safely(tiny, data, tmp_path):
    module = FineTuner(tiny("flan"), layout=Layout("kew2023"), variant=Variant(parallel_decoder=True), knobs=Knobs())
    trainer = Trainer(max_steps=1, default_root_dir=tmp_path, callbacks=[Checkpoints()], accelerator="cpu")
    trainer.fit(module, DialogueData(str(data)))
    checkpoint = run_of(tmp_path) / "checkpoints/last.ckpt"
    assert "hyper_parameters" not in torch.load(checkpoint, weights_only=True)
    torch.testing.assert_close(FineTuner.load_from_checkpoint(checkpoint).state_dict(), module.state_dict())


@pytest.mark.parametrize("start", [None, "facebook/bart-base", "t5"])
def test_eight_pairs_are_learnt_exported_and_generated_exactly(start, tiny, tmp_path):
    words = ["red", "blue", "old", "good", "fox", "river", "home", "today"]
    pairs = [{"source": word, "target": f"{words[n - 1]} and {words[n - 3]}"} for n, word in enumerate(words)]
    for split in ("train", "valid"):
        write_lines(tmp_path / "data" / f"{split}.jsonl", pairs)
    steps, rate = {None: (120, 5e-3), "t5": (200, 2e-2)}.get(start, (24, 1.5e-4))
    options = [
        f"--trainer.max_steps={steps}",
        f"--model.learning_rate={rate}",
        "--model.dropout=0",
        "--data.batch_size=8",
    ]
    options += [
        "--model.mini.layers=1",
        "--trainer.check_val_every_n_epoch=999",
        "--trainer.enable_checkpointing=false",
    ]
    run = fit(tmp_path, tiny("t5", layers=1) if start == "t5" else start, tmp_path / "data", *options)
    targets = [pair["target"] for pair in pairs]
    assert Steerer.load(run / "export").generate(pairs, decoding=Decoding(temperature=0)) == targets
    tokenizer = transformers.AutoTokenizer.from_pretrained(run / "export")
    ids = theirs(run / "export").generate(**tokenizer(words, padding=True, return_tensors="pt"), do_sample=False)
    assert tokenizer.batch_decode(ids, skip_special_tokens=True) == targets


@pytest.mark.parametrize("family", ["bart", "t5"])
@pytest.mark.parametrize("name", ["frozen_self_attention", "cross_attention_only"])
def test_frozen_weights_stay_bit_identical_and_have_no_optimizer_state(tiny, data, tmp_path, family, name):
    run = fit(tmp_path, tiny(family), data, f"--config=configs/variants/{name}.yaml", "--model.weight_decay=0.1")
    before, after = storage.load(tiny(family)).model.state_dict(), weights_of(run)
    same = {key for key in before if torch.equal(before[key], after[key])} - {"head.bias"}
    decoder = {key for key in before if key.startswith("decoder")}
    if name == "cross_attention_only":
        assert same == {key for key in decoder if "cross" not in key}
    else:
        assert same == {key for key in decoder if "self_" in key or (family == "t5" and "positions" in key)}
    state = torch.load(run / "checkpoints/last.ckpt")["optimizer_states"][0]["state"]
    assert len(state) == len(list(storage.load(tiny(family)).model.parameters())) - len(same)


def test_accumulation_weights_the_loss_by_tokens(tiny, data, tmp_path):
    whole = fit(tmp_path / "a", tiny("t5"), data, "--model.dropout=0", "--data.batch_size=6", "--trainer.max_steps=8")
    options = [
        "--model.dropout=0",
        "--data.batch_size=2",
        "--trainer.accumulate_grad_batches=3",
        "--trainer.max_steps=8",
    ]
    assert_same_weights(whole, fit(tmp_path / "b", tiny("t5"), data, *options))


class Norms(Callback):
    seen = []  # noqa: RUF012

    def on_train_batch_end(self, trainer, pl_module, *_):
        assert trainer.optimizers[0].defaults["fused"]
        self.seen.append(torch.nn.utils.get_total_norm([p.grad for p in pl_module.parameters()]).item())


def test_the_trainers_clipping_works_with_the_fused_optimizer_in_mixed_precision(data, tmp_path):
    options = ["--trainer.precision=bf16-mixed", "--trainer.gradient_clip_val=0.01", "--model.mini.layers=1"]
    fit(tmp_path, None, data, *options, "--trainer.max_steps=2", f"--trainer.callbacks={__name__}.Norms")
    assert Norms.seen == pytest.approx([0.01, 0.01], rel=1e-3)


@pytest.mark.parametrize(
    "arguments",
    [
        ["--help"],
        ["--probe.help=CtxAugProbe"],
        *([f"--model.help={name}"] for name in ("FineTuner", "Denoiser")),
        *([f"--data.help=datamodules.{name}"] for name in ("dialogue.DialogueData", "text.TextData")),
    ],
)
def test_help_explains_every_option(arguments, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "500")
    with pytest.raises(SystemExit):
        main.run(["fit", *arguments])
    entries = re.split(r"\n(?=  -)", capsys.readouterr().out)[1:]
    bare = [entry for entry in entries if re.search(r"  \((required|type:)", entry) and "--trainer." not in entry]
    assert len(entries) > 4 and not bare


class Crash(Callback):
    def __init__(self, step: int):
        self.step = step

    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == self.step:
            raise ConnectionAbortedError


@pytest.mark.parametrize("step", [3, 8, 11])
def test_a_resumed_run_ends_as_a_straight_one(tiny, data, tmp_path, step):
    options = ["--trainer.max_steps=12", "--checkpoints.every_n_steps=1", *PROBE, QUESTIONS]
    straight = fit(tmp_path / "straight", tiny("bart", layers=1), data, *options)
    with pytest.raises(ConnectionAbortedError):
        crash = [f"--trainer.callbacks={__name__}.Crash", f"--trainer.callbacks.step={step}"]
        fit(tmp_path, tiny("bart", layers=1), data, *options, *crash)
    fit(tmp_path, "gone/by/now", data, *options, f"--ckpt_path={run_of(tmp_path) / 'checkpoints/last.ckpt'}")
    assert_same_weights(straight, run_of(tmp_path, 1), atol=0)
    assert (run_of(tmp_path, 1) / "probe.csv").read_text() == (straight / "probe.csv").read_text()


def test_early_stopping_keeps_and_exports_the_best(tiny, data, tmp_path):
    run = fit(
        tmp_path, tiny("bart", layers=1), data, "--trainer.max_steps=400", "--patience=1", "--model.learning_rate=0.1"
    )
    best, last = (torch.load(run / f"checkpoints/{name}.ckpt") for name in ("best", "last"))
    assert best["epoch"] + 1 == last["epoch"] and last["global_step"] < 400
    exported = storage.load(run / "export").model.embedding.weight
    assert torch.equal(exported, best["state_dict"]["model.embedding.weight"])


def test_divergence_stops_the_run_before_a_checkpoint_is_spoilt(tiny, data, tmp_path):
    with pytest.raises(SystemExit, match="diverged"):
        fit(
            tmp_path,
            tiny("t5"),
            data,
            "--model.learning_rate=1e30",
            "--checkpoints.every_n_steps=1",
            "--trainer.max_steps=9",
        )
    assert all(weight.isfinite().all() for weight in weights_of(run_of(tmp_path)).values())


def test_one_file_of_plain_examples_trains_from_scratch(tmp_path):
    run = fit(
        tmp_path, None, write_lines(tmp_path / "my data.JSONL", documents(20)), "--config=configs/finetune/mini.yaml"
    )
    steerer = Steerer.load(run / "export")
    assert steerer.spec.layout.name == "plain"
    assert len(steerer.generate(documents(2), Knobs(bias={"title": 3}))) == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["fit", "--data.root=/no/such/folder"], "/no/such/folder"),
        (["fit", "--data.root=sample", "--model.pretrained=/no/model"], "/no/model"),
        (["fit", "--data.root=sample", "--model.knobs.bias.knowledge=-1"], "knowledge is -1"),
        (["fit", "--data.root=sample", "--data.valid_split=valid_rare"], "no split 'valid_rare'"),
        (["predict", "--data.root=sample", "--ckpt_path=absent.ckpt"], "absent.ckpt"),
        (["predict", "--data.root=sample"], "--ckpt_path"),
    ],
)
def test_bad_input_ends_with_one_message(arguments, cause, tmp_path):
    with pytest.raises(SystemExit, match=cause):
        command(*arguments, root=tmp_path)


@pytest.mark.parametrize(("warmup", "rates"), [(0, [4, 3, 2, 1]), (2, [2, 4, 4, 2]), (0.5, [2, 4, 4, 2])])
def test_the_rate_warms_up_and_decays_linearly(tiny, data, tmp_path, warmup, rates):
    options = ["--model.learning_rate=4e-4", f"--model.warmup_steps={warmup}", "--trainer.log_every_n_steps=1"]
    run = fit(tmp_path, tiny("bart", layers=1), data, *options, "--trainer.max_steps=4")
    logged = EventAccumulator(str(run)).Reload().Scalars("lr-AdamW")
    assert [event.value * 1e4 for event in logged] == pytest.approx(rates)
