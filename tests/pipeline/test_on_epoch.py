import pandas as pd
import pytest

import dtransx
from dtransx.cluster.worker import LostWorkError
from dtransx.pipeline.rounds import Rounds
from tests.support import bits, tiny_config

VALIDATED = {"training": {"epochs": 4, "validate_every": 2}}


@pytest.fixture
def follow(client, tmp_path):
    def follow(on_epoch, **sections):
        config = tiny_config(**VALIDATED, **sections, output=tmp_path / "followed")
        return dtransx.run(config, client, on_epoch=on_epoch)

    return follow


def test_it_gets_the_rows_of_the_history(follow, train, tmp_path):
    rows = []
    assert bits(follow(rows.append, groups=2)) == bits(train(**VALIDATED, groups=2))
    history = pd.read_csv(tmp_path / "followed" / "history.csv")
    pd.testing.assert_frame_equal(pd.DataFrame(rows), history, check_like=True, check_dtype=False)
    assert type(rows[0]["epoch"]) is int
    assert [row["epoch"] for row in rows if "valid_mrr" in row] == [2, 4]


def test_an_exception_stops_the_run_and_loses_no_validated_epoch(follow, train):
    def stop(row):
        if "valid_mrr" in row:
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        follow(stop)
    rows = []
    assert bits(follow(rows.append)) == bits(train(**VALIDATED))
    assert [row["epoch"] for row in rows] == [3, 4]


def test_work_that_is_repeated_gives_no_row_twice(follow, monkeypatch):
    rows, losses, train_window = [], [LostWorkError("a worker is gone")], Rounds._train_window

    def losing_once(self, *arguments):
        if rows and losses:
            raise losses.pop()
        train_window(self, *arguments)

    monkeypatch.setattr(Rounds, "_train_window", losing_once)
    follow(rows.append)
    assert not losses and [row["epoch"] for row in rows] == [1, 2, 3, 4]


def test_it_must_be_a_function(follow):
    with pytest.raises(dtransx.InputError, match="on_epoch should be a function, not list"):
        follow([])
