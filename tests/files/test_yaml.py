"""YAML is checked by our reader and then read again by jsonargparse, so the two have to agree."""

import pytest
from jsonargparse import get_loader

from seqknobs import InputError
from seqknobs.files.strict_yaml import load_yaml


def test_we_read_the_values_that_jsonargparse_reads():
    text = "a: &a {x: no}\t# after a tab\nb: {<<: *a, y: [1e-3, 1.5E3, 1_000, 0x1f, 2024-01-01, .inf, ~, Why?]}"
    assert load_yaml(text, "config") == get_loader("yaml")(text)


def test_a_key_may_override_a_merge_but_not_be_repeated_beside_it():
    assert load_yaml("a: &a {x: 1}\nb: {<<: *a, x: 2}", "config")["b"] == {"x": 2}
    with pytest.raises(InputError, match="line 4: 'x' is already given on line 3"):
        load_yaml("a: &a {x: 1}\nb:\n  x: 2\n  x: 3\n  <<: *a", "config")
