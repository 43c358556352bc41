"""A memory that is counted in labels, at sizes that the oracle cannot reach."""

import numpy as np
import pandas as pd
import pytest

from feast_encodings import (
    HORIZONS,
    Count,
    DefinitionError,
    Expanding,
    Frequency,
    KFold,
    Max,
    Mean,
    Std,
    Target,
)
from repos import DAY, HOUR, START, assert_close, day, either_memory


def test_a_label_fades_with_the_labels_of_later_steps(repo):
    times = [day(0), day(1), day(1) + HOUR, day(2)]
    repo.write({"k": list("aaab"), "y": [1, 0, 0, 1], "event_timestamp": times})
    statistics = {"n": Count(memory=2), "m": Mean(1, memory=2), "share": Frequency(memory=2)}
    view = repo.apply(statistics=statistics | {"both": Count(memory=2, half_life=DAY)})
    repo.materialize(day(3))
    found = repo.online({"k": ["a"]}, view)
    # The two labels of day 1 halve the first, but not each other. The prior, 1/2, does not fade.
    assert_close(found["k_n"] + found["k_m"] + found["k_share"], [2.5, 1 / 3.5, 2.5 / 3.5])
    assert_close(found["k_both"], [2**-4 + 2**-2 + 2 ** (-2 + 1 / 24)])


@pytest.mark.parametrize("memory", [0.01, 2, 333.3])
def test_a_long_history_equals_the_recurrence(repo, memory):
    random, n = np.random.default_rng(0), 60_000
    rows = pd.DataFrame(
        {
            "k": np.minimum(random.integers(0, 9, n), 2),
            "y": 1e4 + random.normal(size=n),
            "w": random.choice([0.3, 1, 7], n),
            "event_timestamp": START + pd.to_timedelta(np.arange(n), "min"),
        }
    )
    state, expected = dict.fromkeys(range(3), (0, 0)), []
    for k, y, w in zip(rows.k, rows.y, rows.w, strict=True):
        weight, total = state[k]
        expected.append((weight, total / weight if weight else np.nan))
        state[k] = weight * 2 ** (-w / memory) + w, total * 2 ** (-w / memory) + w * y
    rows = repo.write(rows)
    view = repo.apply(
        target=Target("y", delay=0 * DAY, weight="w"),
        scheme=Expanding(None),
        statistics={"n": Count(memory=memory), "m": Mean(0, memory=memory)},
    )
    np.testing.assert_allclose(repo.offline(rows, view)[["k_n", "k_m"]][50:], expected[50:], 1e-11)


@either_memory
def test_what_every_category_has_forgotten_leaves_nothing_in_the_overall_spread(repo, memory):
    rows = repo.write({"k": ["a", "b"] * 60, "y": [1e3, -1e3, 3.0, 5.0] + [0.25] * 116})
    repo.write(rows.assign(w=2))
    view = repo.apply(
        statistics={"s": Std(memory=1, min_count=999)},
        target=Target("y", delay=0 * DAY, weight="w"),
    )
    with memory():
        assert repo.offline(rows[-1:], view).k_s[0] < 1e-12


def test_the_horizons():
    assert {"last": Mean(1, memory=2), "recent": Mean(5, memory=20), "mean": Mean()} == HORIZONS


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda repo: Mean(memory=0), "greater than 0"),
        (lambda repo: Mean(memory=2, window=DAY), "does not go with window"),
        (lambda repo: Max(memory=2), "order has no weights"),
        (lambda repo: repo.view(scheme=KFold("id"), statistics=HORIZONS), "use Expanding"),
    ],
)
def test_refusals(repo, make, message):
    with pytest.raises(DefinitionError, match=message):
        make(repo)
