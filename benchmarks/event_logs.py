"""Recommendations from event logs, with a mode of context and without it."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from benchmarks import accuracy, data, service
from benchmarks.suite import Line, Options, Table, verdict

PAIR = ["user", "item"]


@dataclass(frozen=True)
class InContext:
    file: str
    context: str

    def __call__(self, options: Options) -> Iterator[Line]:
        events = pd.read_parquet(options.data / f"{self.file}.parquet")[[*PAIR, self.context]]
        events = data.shrunk(events.assign(value=1.0), options).drop(columns="value")
        pairs = events.groupby(PAIR, sort=False).ngroup().to_numpy()
        hidden = data.drawn(events.drop_duplicates(PAIR), 0.2)[pairs]
        train, test, server = events[~hidden], events[hidden], service.tuckerbox()
        test = test[test.user.isin(train.user) & test.item.isin(train.item)]

        def measured(rows: pd.DataFrame) -> tuple[float, service.Fitted]:
            fitted = server.fit(server.upload(rows, count="true", absent="implicit"), options.spec_over())
            return accuracy.ndcg_of(server, fitted.model, test), fitted

        (ours, fitted), (without, _) = measured(train), measured(train[PAIR])
        yield [self.context, ours, without, verdict(ours >= 0.99 * without), *accuracy.described(fitted)]


TABLES = [
    Table(
        "event_logs",
        "NDCG@10 through HTTP with no spec, given the user alone. A fifth of the user-item pairs is hidden, "
        "and known users and items count. The target is to lose under 1% by having the context as a mode.",
        ["context", "with it", "without it", "", "job s", "chosen"],
        {
            "deskdrop in context": InContext("deskdrop", "event"),
            "groceries in context": InContext("groceries", "week"),
        },
    )
]
