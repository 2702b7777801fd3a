from math import inf

import pytest

from keelwatch.config import Config
from keelwatch.rules import yaml_file


def retention(text):
    return yaml_file.load(f"retention: {text}", Config, name="keelwatch.yaml").retention


def test_a_limit_that_is_left_out_keeps_its_default():
    given = retention("{Content: 2d, runs: {Max_Size: 1.5 GiB}, audit: Forever}")
    assert (given.content.keep, given.content.max_size) == (2 * 86400, 20e9)
    assert (given.runs.keep, given.runs.max_size) == (90 * 86400, 1.5 * 2**30)
    assert (given.audit.keep, given.incidents.keep) == (inf, 400 * 86400)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{runs: {max_size: 20}}", "Write it like 500MB"),
        ("{runs: {kep: 2d}}", "Did you mean 'keep'"),
        ("{audit: {max_size: 1GB}}", "unknown key 'max_size'"),
        ("{runs: soon}", "soon"),
    ],
)
def test_a_mistake_is_named_with_its_place(text, words):
    with pytest.raises(yaml_file.FileError, match=f"keelwatch.yaml:1:.*{words}"):
        retention(text)
