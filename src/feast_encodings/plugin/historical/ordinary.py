"""Ordinary features for a training set that also has encodings."""

from collections.abc import Callable

import pandas as pd
from feast import FeatureView
from feast.feature_view import DUMMY_ENTITY_ID
from feast.infra.offline_stores.offline_store import RetrievalJob

from feast_encodings.plugin.historical.entity_frame import EVENT_TIME, EntityFrame

_REQUEST = "encoding_request_row"

#: The offline store's own retrieval of one view, with full feature names.
Retrieve = Callable[[FeatureView, list[str], pd.DataFrame], RetrievalJob]


def ordinary_features(
    retrieve: Retrieve, view: FeatureView, refs: list[str], entities: EntityFrame
) -> pd.DataFrame:
    """A row for each of the entity frame's, in order, with full names.

    Offline stores reorder rows and merge those that share keys and time, so the store is asked
    for one view at a time, and for each distinct row once, under a number that comes back.
    """
    keys = [column.name for column in view.entity_columns if column.name != DUMMY_ENTITY_ID]
    mapped = EntityFrame(entities.to_pandas(), join_key_map=view.projection.join_key_map)
    columns = [mapped.column(key, f"a join key of '{view.name}'") for key in keys]
    requests = pd.DataFrame({column.name: column for column in columns}, index=entities.frame.index)
    requests[EVENT_TIME] = pd.to_datetime(entities.times(), utc=True).floor("us")
    numbers = requests.groupby(list(requests), dropna=False, sort=False, observed=True).ngroup()
    distinct = requests.assign(**{_REQUEST: numbers}).drop_duplicates(_REQUEST)
    names = [ref.replace(":", "__") for ref in refs]
    if distinct.empty:
        return pd.DataFrame(columns=names)
    found = retrieve(view, refs, distinct.reset_index(drop=True)).to_df()
    found = found.drop_duplicates(_REQUEST).set_index(_REQUEST)
    return found[names].reindex(numbers).reset_index(drop=True)
