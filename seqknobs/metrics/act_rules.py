"""The dialogue act of an English sentence, by rule."""

import re
from typing import Literal

from seqknobs.sentences import is_question

Act = Literal["PropQ", "SetQ", "ChoiceQ", "Feedback"]


def dialogue_act(sentence: str) -> Act | None:
    if not is_question(sentence):
        return "Feedback" if re.match(r"(?i)wow|that's|that is", sentence) else None
    if re.match(r"(?i)wh|how", sentence):
        return "SetQ"
    return "ChoiceQ" if " or " in sentence else "PropQ"
