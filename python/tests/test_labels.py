"""Values are combined by position, so whatever else says what they mean must not be dropped in silence."""

from collections import Counter, defaultdict

import hushsum
import numpy as np
import pandas as pd
import pytest
from hushsum import InputError

DIAGNOSES = ["private-flu", "private-flu", "private-cold"]
COUNTS = pd.Series(DIAGNOSES).value_counts()


class Metres(np.ndarray):
    pass


class Unknown:
    def __array__(self, dtype=None, copy=None):
        return np.ones(2)


@pytest.mark.parametrize(
    ("labelled", "advice"),
    [
        (COUNTS, "reindex"),
        (COUNTS.to_frame().T, "reindex"),
        (Counter(DIAGNOSES), "reindex"),
        (np.zeros(2, [("private-flu", int)]), "reindex"),
        (Unknown(), "reindex"),
        (pd.array([1, None]), "reindex"),
        (np.ones(2).view(Metres), "units"),
        (np.ma.masked_array([1.0, 2.0], [True, False]), "mask would be lost"),
        (np.array(DIAGNOSES), "text"),
    ],
)
def test_labelled_data_is_refused_everywhere_and_never_quoted(federation, labelled, advice):
    file, like = federation("median", 4, "--timeout", 0.1), np.ones(2)
    key, aggregation = file.with_name("party-0.key"), hushsum.Aggregation(file, id="one", like=like)
    with hushsum.Party(file, key=key) as party:
        for call in [
            lambda: hushsum.simulate("sum", [like, labelled]),
            lambda: hushsum.simulate("sum", [like] * 2, base=labelled),
            lambda: hushsum.plain("sum", [{"site": [labelled]}] * 2),
            lambda: hushsum.plan("sum", parties=3, like=labelled),
            lambda: hushsum.Aggregation(file, id="one", like=labelled),
            lambda: hushsum.Aggregation(file, id="one", like=like, base=labelled),
            lambda: hushsum.Client(aggregation, labelled, key=key),
            lambda: party.aggregate(labelled, id="one"),
            lambda: party.aggregate(like, id="one", base=labelled),
        ]:
            with pytest.raises(InputError, match=advice) as refusal:
                call()
            assert "private" not in str(refusal.value)


def test_the_advice_works():
    labels, sites = ["cold", "flu", "gout"], [["flu", "flu", "cold"], ["cold", "cold", "gout"]]
    series = [pd.Series(site).value_counts().reindex(labels, fill_value=0).to_numpy() for site in sites]
    counters = [np.array([counter[label] for label in labels]) for counter in map(Counter, sites)]
    assert hushsum.plain("sum", series).tolist() == hushsum.plain("sum", counters).tolist() == [3, 2, 1]


@pytest.mark.parametrize("weights", [pd.Series([1, 3], index=[1, 0]), {0: 3, 1: 1}, {3, 1}, Counter([1, 2])])
def test_weights_go_by_position(weights):
    for aggregate in (hushsum.simulate, hushsum.plain):
        with pytest.raises(InputError, match=r"by position.*reindex"):
            aggregate("mean", [1.0, 2.0], weights=weights)


@pytest.mark.parametrize("updates", [pd.DataFrame(np.ones((3, 3))), COUNTS, {1.0, 2.0}])
def test_updates_go_by_position(updates):
    with pytest.raises(InputError, match="one update for each party"):
        hushsum.plain("mean", updates)


@pytest.mark.parametrize(
    "counts",
    [
        COUNTS.to_dict(),
        {"ward": defaultdict(int, COUNTS.to_dict())},
        (COUNTS / 3).to_dict(),
        dict(zip(*np.unique(DIAGNOSES, return_counts=True), strict=True)),
    ],
)
def test_a_party_does_not_publish_the_keys_of_its_counts(federation, counts):
    file = federation("median", 4, "--timeout", 0.1)
    with hushsum.Party(file, key=file.with_name("party-0.key")) as party:
        with pytest.raises(InputError, match=r"would see.*reindex") as refusal:
            party.aggregate(counts, id="one")
        assert "private" not in str(refusal.value)
        # With a base, other keys are refused before anyone is dialled, and its own are public.
        with pytest.raises(InputError, match="base"):
            party.aggregate(counts, id="one", base={"agreed": 0})
        with pytest.raises(hushsum.AggregationError, match="only 1 of 4"):
            party.aggregate(counts, id="one", base=counts)
