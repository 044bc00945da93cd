"""`seqknobs noise`: what each objective does to a text, as in Table 3 of Kew & Sennrich."""

import re
from collections.abc import Iterable
from dataclasses import replace

from jsonargparse import auto_cli

from seqknobs.errors import InputError
from seqknobs.text.sentences import split_sentences

_WORD = re.compile(r"\s*(?:\w+(?:['’-]\w+)*|\S)")
_TEXT = "I like The Simpsons. It was released in 1989. Have you seen it?"


def main(arguments: list[str]) -> None:
    auto_cli(show_noise, args=arguments, as_positional=False, prog="seqknobs noise")


def show_noise(text: str = _TEXT, seed: int = 0, ratio: float = 0.3) -> None:
    """Print each pre-training objective's input and target for a text, with words as the tokens.

    Args:
        text: One or more sentences.
        seed: Chooses the noise. All objectives get the same random draws.
        ratio: The share of tokens to mask.
    """
    import torch

    from seqknobs.datamodules.noise import ABSENT, Blocks
    from seqknobs.datamodules.objectives import OBJECTIVES, Controls, SpanObjective

    tokens = [(n, word) for n, line in enumerate(split_sentences(text)) for word in _WORD.findall(f" {line}")]
    if not tokens:
        raise InputError(f"`text` needs at least one word, but is {text!r}.")
    words = [word for _, word in tokens]
    # Random tokens are bracketed copies of the text's words, with ids of their own so that they show.
    random_words = [f" [{word.strip()}]" for word in words if word[-1].isalnum()] or [" [word]"]
    width = 2 * len(words) + 2
    spellings = [*words, *random_words, " [P]", " [M]", *(f" [M{n}]" for n in range(1, width + 2))]
    pad = len(words) + len(random_words)
    controls = Controls(pad, (), (), pad, pad + 1, range(pad + 2, len(spellings)), range(len(words), pad))

    padding = [ABSENT] * (width - len(words))
    blocks = Blocks(torch.tensor([[*range(len(words)), *padding]]), torch.tensor([[n for n, _ in tokens] + padding]))
    draws = max(objective.draws for objective in OBJECTIVES.values())
    uniform = torch.rand(1, draws, width, generator=torch.Generator().manual_seed(seed))

    def spell(ids: Iterable[int]) -> str:
        return "".join(spellings[n] for n in ids if n != ABSENT).strip()

    rows = []
    for name, objective in OBJECTIVES.items():
        if isinstance(objective, SpanObjective):
            objective = replace(objective, ratio=ratio)
        source, target = (spell(ids[0].tolist()) for ids in objective.corrupt(blocks, controls, uniform))
        rows += [f"{name:<9} input   {source}", f"{'':<9} target  {target}"]
    print("\n".join(rows))
