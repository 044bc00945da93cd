import pytest

from seqknobs import InputError, Knobs, Steerer
from seqknobs.datamodules.splits import Splits
from tests.commands import fit
from tests.tiny import documents, write_lines


def test_line_pairs_are_the_examples_of_json_lines_however_they_were_saved(tmp_path):
    pairs = [{"source": "Füchse\u2028rennen.", "target": "狐"}, {"source": "=1", "target": "b"}]
    write_lines(tmp_path / "json/val.jsonl", pairs)
    (tmp_path / "val.SOURCE").write_bytes("\ufeffFüchse\u2028rennen.\r\n\r\n=1\r\n\r\n".encode())
    (tmp_path / "val.Target").write_bytes("狐\n\nb".encode())
    assert Splits(tmp_path).read("valid") == Splits(tmp_path / "json").read("valid")
    (tmp_path / "val.Target").unlink()
    assert [example.target for example in Splits(tmp_path / "val.SOURCE").read("test")] == [None, None]


@pytest.mark.parametrize(
    ("source", "target", "place"), [("a\nb\n", "c\n", "target, line 2"), ("a\n\nb", "c\nd\ne", "source, line 2")]
)
def test_lines_that_do_not_pair_are_refused(tmp_path, source, target, place):
    (tmp_path / "train.source").write_text(source)
    (tmp_path / "train.target").write_text(target)
    with pytest.raises(InputError, match=place):
        Splits(tmp_path).read("train")


def test_line_pairs_train_a_model_that_can_be_steered(tiny, tmp_path):
    for split in ("train", "val"):
        (tmp_path / f"{split}.source").write_text("\n".join(d["source"]["body"] for d in documents(8)))
        (tmp_path / f"{split}.target").write_text("\n".join(d["target"] for d in documents(8)))
    steerer = Steerer.load(fit(tmp_path / "run", tiny("t5", layers=1), tmp_path) / "export", device="cpu")
    plain, biased = (steerer.score(Splits(tmp_path).read("valid"), Knobs(bias={"source": b}))[0] for b in (1, 9))
    assert steerer.spec.layout.name == "plain" and not plain.allclose(biased)
