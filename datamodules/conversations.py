"""Grouping dialogue examples by the conversation that they come from."""

from collections import Counter
from dataclasses import replace

from seqknobs.errors import InputError, check_at_least
from seqknobs.text.examples import Example, split_speaker

Window = tuple[str, ...]
"""An example's turns and then its target, without speaker tags."""


def with_conversations(examples: list[Example]) -> list[Example]:
    """Fills in a missing `conversation` where the turns show that one example follows another.

    An example follows another if its history is the other's history and target, perhaps without the oldest turn.
    Ambiguous links, as from a greeting that opens many conversations, are ignored.
    """
    windows = {
        n: (*(split_speaker(turn)[1] for turn in example.turns), example.target)
        for n, example in enumerate(examples)
        if example.turns and example.target and example.conversation is None
    }
    openers = _openers(set(windows.values()))
    chains = {n: openers[window] for n, window in windows.items() if window in openers}
    names: dict[Window, str] = {}
    for n, chain in chains.items():
        names[chain] = min(names.get(chain, examples[n].id), examples[n].id)
    return [replace(e, conversation=names[chains[n]]) if n in chains else e for n, e in enumerate(examples)]


def without_closing_turns(examples: list[Example], count: int) -> list[Example]:
    """Leaves out the last `count` examples of each conversation, which are mostly farewells."""
    check_at_least(0, "skip_closing_turns", count)
    left, kept = Counter(example.conversation for example in examples), []
    for example in examples:
        if example.conversation is None or left[example.conversation] > count:
            kept.append(example)
        left[example.conversation] -= 1
    if not kept:
        raise InputError(f"No conversation has more than {count} examples. Lower `skip_closing_turns`.")
    return kept


def _openers(windows: set[Window]) -> dict[Window, Window]:
    """For each window that is linked to another, the first window of their chain."""
    leaders: dict[Window, list[Window]] = {}
    for window in windows:
        for history in (window, window[1:]):
            leaders.setdefault(history, []).append(window)
    links = [(found[0], w) for w in windows if len(w) > 2 and len(found := leaders.get(w[:-1], [])) == 1]
    followers = Counter(leader for leader, _ in links)
    following = {leader: window for leader, window in links if followers[leader] == 1}
    openers = {}
    for opener in following.keys() - following.values():
        openers[window := opener] = opener
        while window in following:
            openers[window := following[window]] = opener
    return openers
