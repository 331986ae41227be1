"""Every user's list, a batch of users at a time."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tuckerbox import supervision
from tuckerbox.algebra.query_kernels import AVERAGE
from tuckerbox.data.roles import users_and_items
from tuckerbox.errors import InvalidInput
from tuckerbox.model import Model
from tuckerbox.queries.by_value import check_ranks
from tuckerbox.queries.contexts import Context
from tuckerbox.queries.recommend import Eligible, Ranked, RecommendQuery, ranked
from tuckerbox.queries.sizes import AS_TEXT, row_bytes

BATCH_ROWS = 5000


def recommendations(
    model: Model, k: int = 10, *, exclude_seen: bool = True, where: Mapping[str, list[Any]] | None = None
) -> pa.RecordBatchReader:
    """Columns: the user, `rank` from 1, the item and `score`. Bad input is refused before any batch."""
    if k < 1:
        raise InvalidInput("k: it is at least 1")
    user, item = users_and_items(model.observations, model.report.spec)
    users, items = model.modes[user], model.modes[item]
    if clash := {users.name, items.name} & {"rank", "score"}:
        raise InvalidInput(
            f"the mode {clash.pop()!r} has the name of a column of the answer; use `recommend`"
        )
    query = RecommendQuery(mode=items.name, k=k, exclude_seen=exclude_seen, where=dict(where or {}))
    eligible = Eligible.of(model, query)
    schema = pa.schema([users.field, ("rank", pa.int32()), items.field, ("score", pa.float64())])

    def context(position: int) -> Context:
        positions = np.full(len(model.modes), AVERAGE, np.int32)
        positions[user] = position
        return Context(item, positions, user, None)

    def list_of(position: int) -> Ranked:
        supervision.check()
        return ranked(model, query, context(position), eligible)

    def batch(positions: range) -> pa.RecordBatch:
        lists = [list_of(position) for position in positions]
        sizes = [len(found.labels) for found in lists]
        columns = (
            users.labels.take(np.repeat(positions, sizes)),
            np.concatenate([np.arange(1, size + 1, dtype=np.int32) for size in sizes]),
            items.labels.take(np.concatenate([found.labels for found in lists])),
            np.concatenate([found.scores for found in lists], dtype=np.float64),
        )
        return pa.record_batch(list(columns), schema=schema)

    check_ranks(model, context(0), exclude_seen)
    step = max(BATCH_ROWS // k, 1)
    supervision.reserve("batches", step * min(k, len(items)) * row_bytes(model, 2) * AS_TEXT)
    batches = (batch(range(len(users))[start : start + step]) for start in range(0, len(users), step))
    return pa.RecordBatchReader.from_batches(schema, batches)
