"""Denoising pre-training, and models that train side by side."""

import json

import pytest
import torch
import yaml
from lightning import Callback
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from seqknobs import Layout, Steerer
from seqknobs.checkpoints import storage
from seqknobs.cli import main
from seqknobs.datamodules.objectives import OBJECTIVES
from seqknobs.generation import graphs
from seqknobs.lightning_modules import graphed_step
from seqknobs.lightning_modules.seq2seq import Seq2SeqModule
from seqknobs.model.stacking import stack
from seqknobs.model.variant import Variant
from tests.commands import assert_same_weights, command, fit, pretrain, run_of
from tests.lightning_modules.test_training import PROBE, QUESTIONS, Crash
from tests.tiny import dialogues, documents


def members(*given):
    return f"--model.members={json.dumps(given)}"


def best_weights(folder):
    return storage.load(folder / "checkpoints/best.ckpt").model.state_dict()


def assert_same_model(first, second, atol=1e-4):
    # Keys' biases have no gradient but rounding error, which Adam turns into whole steps. They change no output.
    ours, theirs = ({k: w for k, w in best_weights(f).items() if "key_value.bias" not in k} for f in (first, second))
    torch.testing.assert_close(ours, theirs, atol=atol, rtol=0)


def curve(folder, tag):
    return [event.value for event in EventAccumulator(str(folder)).Reload().Scalars(tag)]


def test_each_objectives_loss_falls_and_has_its_own_curves(tmp_path):
    options = [
        "--config=configs/pretrain/side_by_side.yaml",
        "--trainer.max_steps=30",
        "--trainer.log_every_n_steps=10",
    ]
    run = pretrain(tmp_path, *options, "--trainer.val_check_interval=10")
    losses = {name: curve(run / name, "valid/loss") for name in (*OBJECTIVES, "mix_1_1")}
    assert all(len(values) == 3 and values[-1] < values[0] for values in losses.values())
    assert len({values[-1] for values in losses.values()}) == len(losses)
    assert len(curve(run / "ps", "valid/encoder_gain")) == 3 and min(curve(run / "ps", "train/tokens_per_second")) > 0
    text = EventAccumulator(str(run / "si_pr_t5")).Reload().Tensors("valid/reconstructions/text_summary")[-1]
    assert "target:   <s><extra_id_0>" in text.tensor_proto.string_val[0].decode()


def test_a_pretrained_checkpoint_goes_straight_into_fine_tuning(data, tmp_path):
    start = pretrain(tmp_path / "pre") / "checkpoints/last.ckpt"
    tuned = fit(tmp_path, start, data, "--model.learning_rate=0")
    before, after = storage.load(start).model.state_dict(), best_weights(tuned)
    assert all(torch.equal(weight, after[name][: len(weight)]) for name, weight in before.items())
    assert len(Steerer.load(tuned / "export").generate(dialogues(2))) == 2


@pytest.mark.parametrize(("family", "objective"), [("bart", "mlm_ps"), ("t5", "ps")])
def test_a_public_checkpoint_goes_on_with_its_own_vocabulary(tiny, tmp_path, family, objective):
    options = [
        "--config=configs/pretrain/bart_base.yaml",
        f"--model.pretrained={tiny(family)}",
        "--data.block_tokens=200",
    ]
    before, after = (
        storage.load(tiny(family)),
        storage.load(pretrain(tmp_path, *options, f"--data.objective={objective}") / "export"),
    )
    assert after.spec.vocabulary.describe() == before.spec.vocabulary.describe()
    assert not torch.equal(before.model.embedding.weight, after.model.embedding.weight)


def test_a_corpus_that_the_vocabulary_cannot_read_is_refused(tiny, tmp_path):
    for n in range(4):
        (tmp_path / f"{n}.txt").write_text(f"第{'一二三四'[n]}只狐狸跑过了安静的森林。它在河边停下来喝水。\n" * 40)
    options = [f"--model.pretrained={tiny('t5')}", f"--data.root={tmp_path}", "--data.objective=ps"]
    with pytest.raises(SystemExit, match="not in the model's vocabulary"):
        pretrain(tmp_path / "runs", *options)


def test_an_objective_is_found_by_its_dotted_path(tmp_path):
    by_path = pretrain(tmp_path / "path", "--data.objective=seqknobs.datamodules.objectives.FullInfilling")
    assert_same_weights(by_path, pretrain(tmp_path, "--data.objective=si_fr"), atol=0)


def test_encoder_gain_is_zero_for_a_model_that_cannot_see_its_input(tmp_path):
    start = storage.load(pretrain(tmp_path / "pre", "--trainer.max_steps=20") / "export")
    for layer in start.model.decoder.layers:
        layer.cross_attention.output.weight.data.zero_()
    storage.save(start, tmp_path / "blind.ckpt")
    blind = pretrain(tmp_path, f"--model.pretrained={tmp_path / 'blind.ckpt'}", "--model.learning_rate=0")
    assert curve(blind, "valid/encoder_gain") == [0] != curve(run_of(tmp_path / "pre"), "valid/encoder_gain")


@pytest.mark.parametrize("dropout", [0, 0.1])
def test_pretraining_beside_others_equals_alone(tmp_path, dropout):
    """With dropout, alone means beside a different model."""
    options = ["--trainer.max_steps=8", f"--model.dropout={dropout}"]
    ours = {"name": "b", "seed": 7, "objective": "si_pr_t5"}
    together = pretrain(
        tmp_path / "together", *options, members({"name": "a", "seed": 1}, ours, {"name": "c", "seed": 2})
    )
    if dropout:
        alone = pretrain(tmp_path, *options, members(ours, {"name": "d", "objective": "ps"})) / "b"
    else:
        alone = pretrain(tmp_path, *options, "--seed_everything=7", "--data.objective=si_pr_t5")
    assert_same_model(together / "b", alone)
    with pytest.raises(AssertionError):
        assert_same_model(together / "a", together / "c")


def test_fine_tuning_beside_others_equals_alone(tiny, data, tmp_path):
    options = ["--trainer.max_steps=10", "--model.dropout=0", *PROBE, QUESTIONS]
    both = members({"name": "a", "seed": 1}, {"name": "b", "seed": 7, "pretrained": tiny("bart", 1, layers=1)})
    together = fit(tmp_path / "together", tiny("bart", layers=1), data, *options, both) / "b"
    alone = fit(tmp_path, tiny("bart", 1, layers=1), data, *options, "--seed_everything=7")
    assert_same_model(together, alone)
    assert (together / "probe.csv").read_text() == (alone / "probe.csv").read_text()
    assert curve(together, "valid/perplexity") == pytest.approx(curve(alone, "valid/perplexity"), rel=1e-4)
    # A member's checkpoint is an ordinary one.
    cli = command("validate", f"--ckpt_path={together / 'checkpoints/best.ckpt'}", f"--data.root={data}", root=tmp_path)
    assert cli.trainer.callback_metrics["valid/loss"].item() == pytest.approx(min(curve(alone, "valid/loss")), rel=1e-4)


class Poison(Callback):
    def on_train_batch_end(self, trainer, pl_module, *_):
        if trainer.global_step == 5:
            pl_module.model.decoder.layers[0].feed_forward.up.weight.data[0] = torch.nan


def test_one_models_nan_stops_that_model_alone(tmp_path):
    options = [
        "--trainer.max_steps=8",
        "--trainer.val_check_interval=4",
        members({"name": "a"}, {"name": "b", "seed": 1}),
    ]
    healthy = pretrain(tmp_path / "healthy", *options)
    poisoned = pretrain(tmp_path, *options, f"--trainer.callbacks={__name__}.Poison")
    assert_same_model(healthy / "b", poisoned / "b", atol=0)
    assert torch.load(poisoned / "a/checkpoints/best.ckpt")["global_step"] == 4
    assert not (poisoned / "a/export").exists() and (poisoned / "b/export").exists()


@pytest.mark.parametrize(("crash", "stacked"), [(5, True), (7, True), (7, False)])
def test_a_resumed_run_ends_as_a_straight_one(tmp_path, crash, stacked):
    options = ["--trainer.max_steps=12", "--trainer.val_check_interval=4", "--checkpoints.every_n_steps=6"]
    options += [members({"name": "a"}, {"name": "b", "seed": 1})] * stacked
    straight = pretrain(tmp_path / "straight", *options)
    with pytest.raises(ConnectionAbortedError):
        pretrain(
            tmp_path, *options, f"--trainer.callbacks={Crash.__module__}.Crash", f"--trainer.callbacks.step={crash}"
        )
    pretrain(tmp_path, *options, f"--ckpt_path={run_of(tmp_path) / 'checkpoints/last.ckpt'}")
    ends = [torch.load(run / "checkpoints/last.ckpt") for run in (straight, run_of(tmp_path, 1))]
    torch.testing.assert_close(*(end["state_dict"] for end in ends), atol=0, rtol=0)
    assert ends[0]["watched"] == ends[1]["watched"]


def test_the_replayed_step_equals_the_eager_one_without_a_gpu(tiny, data, tmp_path, monkeypatch):
    """All but the graph itself: fixed buffers, undoing the warm-up, the schedule, step counts and resuming."""
    options = ["--trainer.max_steps=12", "--model.dropout=0", "--checkpoints.every_n_steps=3"]
    eager, captures = fit(tmp_path / "eager", tiny("t5", layers=1), data, *options), []

    monkeypatch.setattr(graphs, "record", lambda step: captures.append(step()) or step)
    monkeypatch.setattr(Seq2SeqModule, "uses_graph", True)
    with pytest.raises(ConnectionAbortedError):
        crash = [f"--trainer.callbacks={Crash.__module__}.Crash", "--trainer.callbacks.step=4"]
        fit(tmp_path, tiny("t5", layers=1), data, *options, *crash)
    fit(tmp_path, None, data, *options, f"--ckpt_path={run_of(tmp_path) / 'checkpoints/last.ckpt'}")
    assert len(captures) == 3
    assert_same_weights(eager, run_of(tmp_path, 1))


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--data.objective=denoise", "Unknown objective 'denoise'"),
        ('--data.objective={"si_fr": -1}', "weights must be"),
        (
            '--data.objective={"class_path": "seqknobs.datamodules.objectives.FullInfilling","init_args":{"ratio":3}}',
            "`ratio`",
        ),
        ("--data.objective=pathlib.Path", "not a subclass"),
        ("--data.root=EMPTY", "is empty"),
        ("--data.block_tokens=300", "256 positions"),
        (members({"name": "a"}, {"name": "a"}), "different names"),
    ],
)
def test_bad_input_is_refused_before_training(tmp_path, option, cause):
    with pytest.raises(SystemExit, match=cause):
        pretrain(tmp_path, option.replace("EMPTY", str(tmp_path)))
    assert not list(tmp_path.glob("**/*.ckpt"))


def test_the_shipped_config_has_the_papers_optimizer(capsys):
    with pytest.raises(SystemExit):
        command("fit", "--config=configs/pretrain/mini.yaml", "--data.root=books", "--print_config", root=".")
    given = yaml.safe_load(capsys.readouterr().out)["model"]["init_args"]
    assert [given[name] for name in ("learning_rate", "warmup_steps", "weight_decay", "gradient_clip")] == [
        4e-4,
        2500,
        0.01,
        0.1,
    ]


def test_the_noise_command_prints_every_objective(capsys):
    main.run(["noise", "--text=One fox ran. Two hid."])
    assert set(OBJECTIVES) <= {line.split()[0] for line in capsys.readouterr().out.splitlines()}


@pytest.mark.parametrize("count", [1, 3])
def test_layers_compile_once_for_each_side_with_no_graph_break(tiny, count):
    checkpoints = [
        storage.load(tiny("bart", seed)).for_training(Layout("plain"), Variant(), 0) for seed in range(count)
    ]
    model = stack([c.model for c in checkpoints], []) if count > 1 else checkpoints[0].model
    batch, graphs = checkpoints[0].spec.encode(documents(6))[:], []
    arguments = batch.input_ids, batch.decoder_input_ids, batch.labels, batch.padding_mask
    torch.compiler.reset()
    with graphed_step.CompiledLayers(
        model, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph
    ).in_use():
        compiled = model.losses(*arguments)
    torch.testing.assert_close(compiled, model.losses(*arguments))
    assert len(graphs) == 2


def test_weights_saved_while_compiled_are_those_of_a_plain_model(tiny, tmp_path):
    checkpoint = storage.load(tiny("bart", layers=1))
    with graphed_step.CompiledLayers(checkpoint.model, backend="eager").in_use():
        storage.save(checkpoint, tmp_path / "compiled.ckpt")
        plain = storage.load(tmp_path / "compiled.ckpt").model.state_dict()
        checkpoint.model.load_state_dict(plain)
    torch.testing.assert_close(plain, storage.load(tiny("bart", layers=1)).model.state_dict())
