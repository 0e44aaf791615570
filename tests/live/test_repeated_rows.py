"""A file that was fed before is told from new rows that only look like earlier ones."""

import numpy as np
import pytest

import liop
from liop.owner.feeding.in_service import repeated_rows
from tests.support.live import live_node, private_policy, readings

KINDS = [2, 10, 1000, 100_000, 2**60]


def draw(random, kinds, rows):
    return random.integers(kinds, size=rows, dtype="<u8")


@pytest.mark.parametrize("kinds", KINDS)
def test_a_file_is_known_again_among_rows_of_few_kinds_or_many(kinds):
    random = np.random.default_rng(1)
    sealed, file, later, gained = (draw(random, kinds, rows) for rows in (5000, 100, 300, 20))
    assert repeated_rows(file, np.r_[sealed, file]) == 100
    assert repeated_rows(np.r_[file, gained], np.r_[sealed, file, later]) >= 100
    if kinds >= 1000:
        assert repeated_rows(np.r_[file, gained], np.r_[file, file, later]) >= 100
    if kinds > 1000:
        assert repeated_rows(np.r_[gained, file[::-1]], np.r_[sealed, file, later]) >= 100


@pytest.mark.parametrize("kinds", KINDS)
@pytest.mark.parametrize("order", [np.array, np.sort])
def test_rows_that_are_equal_by_chance_pass(kinds, order):
    random = np.random.default_rng(2)
    table = np.concatenate([order(draw(random, kinds, 100)) for _ in range(50)])
    files = [order(draw(random, kinds, 100)) for _ in range(300)]
    # Nothing tells the last file from one that is its very copy.
    others = [file for file in files if not np.array_equal(file, table[-100:])]
    assert sum(bool(repeated_rows(file, table)) for file in others) <= 1


def test_a_private_table_is_compared_too(tmp_path):
    with live_node(tmp_path, private_policy()) as node, liop.Feed(node.owner_profile) as feed:
        feed.append(readings(3, 4, first_host=2), refuse_repeats=True)
        with pytest.raises(liop.InputError, match="already has 2 of these 3 rows"):
            feed.append(readings(3, 4, 5, first_host=2), refuse_repeats=True)
        assert feed.append([], refuse_repeats=True).table_rows == 4
        assert feed.append(readings(3, 4, first_host=4), refuse_repeats=True).table_rows == 6
