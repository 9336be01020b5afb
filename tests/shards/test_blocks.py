"""Where a block is: its RANK and OFFSET, and its file if it is spilled."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dtransx.cluster.worker import LostWorkError
from dtransx.grid import Grid
from dtransx.shards.blocks import SpilledBlock
from dtransx.shards.pib import PIB
from dtransx.store.folder import Folder
from tests.support import DIM


@settings(max_examples=150)
@given(
    st.integers(1, 500), st.integers(1, 70), st.lists(st.integers(1, 40), min_size=1, max_size=3)
)
def test_each_row_has_one_owner(rows, blocks, nodes):
    grid = Grid.cut(rows, blocks)
    pib = PIB(grid.count, tuple(nodes))
    assert grid.count <= blocks
    for group, count in enumerate(nodes):
        shards = pib.shards(group)
        assert len(shards) == count
        owned = [row for shard in shards for b in shard for row in range(rows)[grid.span(b)]]
        assert owned == list(range(rows))
        for block in range(grid.count):
            rank, offset = pib.address(group, block)
            assert shards[rank][offset] == block


def test_the_last_node_takes_the_remainder_and_spare_nodes_own_nothing():
    assert PIB(8, (3,)).shards(0) == [[0, 1], [2, 3], [4, 5, 6, 7]]
    assert PIB(2, (1, 4)).shards(1) == [[0], [1], [], []]


@pytest.mark.parametrize(("harm", "said"), [(b"", "missing"), (b"\1" * 96, "damaged")])
def test_a_harmed_spilled_block_is_named(tmp_path, harm, said):
    block = SpilledBlock.write(Folder(str(tmp_path)), 7, np.ones((2, DIM), np.float32))
    assert (block.read() == 1).all()
    (tmp_path / block.name).write_bytes(harm)
    with pytest.raises(LostWorkError, match=f"{block.name} is {said}"):
        block.read()
