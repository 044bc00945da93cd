"""Training's gradients against transformers'."""

import pytest
import torch

from seqknobs import Layout
from seqknobs.checkpoints import storage
from seqknobs.model.families import FAMILIES as BY_TYPE
from tests.tiny import FAMILIES, dialogues, theirs


@pytest.mark.parametrize("family", [*FAMILIES, "pegasus", "marian_separate"])
def test_every_gradient_equals_transformers_with_attended_padding(tiny, family):
    checkpoint, reference = storage.load(tiny(family)).with_layout(Layout("kew2023")), theirs(tiny(family))
    batch, model, config = checkpoint.spec.encode(dialogues(3))[:], checkpoint.model, checkpoint.spec.config
    model.eval().losses(batch.input_ids, batch.decoder_input_ids, batch.labels, batch.padding_mask).sum().backward()
    logits = reference(batch.input_ids, decoder_input_ids=batch.decoder_input_ids).logits
    torch.nn.functional.cross_entropy(logits.mT, batch.labels, reduction="sum").backward()
    for name, parameter in model.named_parameters():
        parts = map(reference.get_parameter, BY_TYPE[config["model_type"]].their_names(config, name))
        expected = torch.cat([part.grad for part in parts])
        torch.testing.assert_close(parameter.grad, expected, atol=1e-4 * max(1, expected.abs().max()), rtol=0, msg=name)
