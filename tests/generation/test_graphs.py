"""What a GPU replays, against plain steps."""

import pytest
import torch

from seqknobs import Code, Decoding, Knobs, Mix, Steerer
from seqknobs.generation import decoding_loop, graphs
from seqknobs.lightning_modules.seq2seq import Seq2SeqModule
from tests.commands import fit, pretrain
from tests.graphs import emulate
from tests.tiny import dialogues


def test_the_emulation_has_the_faults_of_a_graph(monkeypatch):
    emulate(monkeypatch)
    total, amounts = torch.zeros(2), [1]
    replay = graphs.record(lambda: total.add_(torch.ones(2) * amounts[-1]))
    amounts.append(10)
    replay(), replay()
    assert total.tolist() == [2, 2]
    for waiting in (lambda: int(total[0]), total.nonzero, lambda: total[total > 0], lambda: torch.tensor([1, 2])):
        with pytest.raises(AssertionError):
            graphs.record(waiting)


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 3, "top_p": 0.99, "min_new_tokens": 3},
        {"temperature": 0, "num_beams": 3, "no_repeat_ngram_size": 2},
        {"num_beams": 2, "compound_temperature": True, "early_stopping": True, "force_eos": True},
    ],
)
def test_replayed_generation_equals_plain_steps(tiny, family, options, monkeypatch):
    code, mix = Code(["do you", "a fox"], bias=5, steps=3), Mix(tiny(family, 1))
    settings = [
        Knobs({"knowledge": {0: 0, 9: 5}}, code, mix, guidance={0: 2, 6: 0}, self_bias=9),
        Knobs(mix=mix, guidance=1),
        Knobs(),
    ]

    def generate():
        steerer = Steerer.load(tiny(family), "kew2023", "cpu")
        outcomes = steerer.run(dialogues(4), [(knobs, 0) for knobs in settings], Decoding(max_new_tokens=16, **options))
        return [outcome.ids for outcome in outcomes]

    expected, replays = generate(), emulate(monkeypatch)
    monkeypatch.setattr(decoding_loop, "_FEWEST_ROWS_AFTER_A_DROP", 2)
    monkeypatch.setattr(decoding_loop, "_SHORTEST_SPAN", 8)
    assert generate() == expected
    assert len(replays) > len(set(replays)) >= 2


@pytest.mark.parametrize("stage", ["pretrain", "finetune"])
def test_replayed_training_equals_plain_steps(tiny, data, tmp_path, stage, monkeypatch):
    """Side by side, since a single model on a CPU leaves the padding out of its loss, and so changes shapes."""
    options = [
        "--trainer.max_steps=10",
        "--model.dropout=0",
        '--model.members=[{"name": "a"}, {"name": "b", "seed": 1}]',
    ]

    def weights(root):
        run = pretrain(root, *options) if stage == "pretrain" else fit(root, tiny("bart", layers=1), data, *options)
        # A key's bias has no gradient but rounding errors, which Adam scales up.
        saved = torch.load(run / "checkpoints/last.ckpt")["state_dict"]
        return {name: weight for name, weight in saved.items() if not name.endswith("key_value.bias")}

    expected, replays = weights(tmp_path / "plain"), emulate(monkeypatch)
    monkeypatch.setattr(Seq2SeqModule, "uses_graph", True)
    torch.testing.assert_close(weights(tmp_path / "replayed"), expected, atol=2e-5, rtol=0)
    assert len(replays) == 10
