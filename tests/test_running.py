"""Running sums, whichever way they are added up."""

from unittest.mock import patch

import numpy as np
import pytest

from feast_encodings import DataError
from feast_encodings.common.database import shared_database
from feast_encodings.kernel import running


def summed(sums, starts, most_in_window):
    with patch.object(running, "MOST_IN_WINDOW", most_in_window):
        return running.running_sums(sums, starts, shared_database())


def starts_of(random, rows, share):
    return np.append(True, random.random(rows - 1) < share)


@pytest.mark.parametrize("most_in_window", [0, 50, 10**6])
@pytest.mark.parametrize("share", [0, 0.02, 0.3, 0.9, 1])
@pytest.mark.parametrize("rows", [1, 4, 5, 1_000])
def test_each_run_is_summed_on_its_own(rows, share, most_in_window):
    random = np.random.default_rng(rows)
    starts = starts_of(random, rows, share)
    sums = {
        "ones": np.ones(rows, np.int8),
        "whole": random.integers(-100, 100, rows, np.int8),
        "wide": random.lognormal(0, 30, rows),
    }
    found = summed(sums, starts, most_in_window)
    for name, column in sums.items():
        runs = np.split(column.astype(float), np.flatnonzero(starts)[1:])
        np.testing.assert_allclose(found[name], np.concatenate(list(map(np.cumsum, runs))), 1e-13)


@pytest.mark.parametrize("most_in_window", [0, 10**6])
def test_a_value_leaves_no_trace_before_it_or_in_another_run(most_in_window):
    random = np.random.default_rng(0)
    starts, values = starts_of(random, 300, 0.03), random.random(300)
    before, runs = summed({"y": values}, starts, most_in_window)["y"], np.cumsum(starts)
    for row in range(0, 300, 17):
        changed = np.where(np.arange(300) == row, 1e30, values)
        after = summed({"y": changed}, starts, most_in_window)["y"]
        assert ((after != before) == ((runs == runs[row]) & (np.arange(300) >= row))).all()


@pytest.mark.parametrize("most_in_window", [0, 10**6])
def test_sums_that_are_too_large_are_refused_either_way(most_in_window):
    with pytest.raises(DataError, match="Scale them down"):
        summed({"y": np.full(8, 1e300)}, np.arange(8) % 4 == 0, most_in_window)
