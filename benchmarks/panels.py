"""Real panels of series, with the season and the horizon that a forecaster would give them."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from benchmarks.small_tables import AFTER_FIRST, Load, counters, long, r, shared, wide


@dataclass(frozen=True)
class Panel:
    source: Load
    time: str
    seasons: tuple[int, ...]
    """For the baselines only. Tuckerbox is told the time mode and nothing else."""
    horizon: int
    most_steps: int = 1000

    def load(self, folder: Path) -> pd.DataFrame:
        """The last steps, numbered from 0 in the column `t`."""
        rows = self.source(folder).dropna()
        rows["t"] = pd.factorize(rows.pop(self.time), sort=True)[0]
        rows["t"] -= max(rows.t.max() + 1 - self.most_steps, 0)
        return rows.loc[rows.t >= 0, [*rows.columns.drop("value"), "value"]].reset_index(drop=True)


def employment(_: Path) -> pd.DataFrame:
    rows = r("fpp3::us_employment").dropna()
    rows = rows[rows.Series_ID.str.fullmatch(r"CEU\d{4}000001")]
    months = pd.to_datetime(rows.Month, format="%Y %b")
    return pd.DataFrame({"series": rows.Series_ID, "month": months, "value": rows.Employed})


def departures(_: Path) -> pd.DataFrame:
    """To the 40 least served of the airports with 100 flights or more: intermittent counts."""
    rows = r("nycflights13::flights").query("month <= 6")
    counts = pd.crosstab(rows.month * 100 + rows.day, rows.dest).rename_axis("day")
    totals = counts.sum()
    return counts[totals[totals >= 100].nsmallest(40).index].melt(ignore_index=False).reset_index()


def mentions(folder: Path) -> pd.DataFrame:
    rows = pd.read_parquet(folder / "nab_streams.parquet")
    rows = rows.query("set == 'realTweets' and '2015-03-09' <= timestamp < '2015-03-30'")
    return rows.groupby(["sensor", rows.timestamp.dt.floor("h")]).value.sum().reset_index()


RETAIL = "State in ['Victoria', 'New South Wales'] and Month >= '2007'"
TOURISM = "State in ['Victoria', 'Tasmania']"
NAMED = {
    "aus_retail": Panel(shared("aus_retail", "State Industry Month", RETAIL, "Turnover"), "Month", (12,), 12),
    "tourism": Panel(shared("tourism", "Region Purpose Quarter", TOURISM, "Trips"), "Quarter", (4,), 4),
    "pedestrian": Panel(counters("2016-07-04", 63), "ts", (24, 168), 168, 2000),
}
TAXIS = "10 <= origin < 15 and 10 <= destination < 15"
DEVELOPMENT = {
    "visitor nights": Panel(wide("fpp2::visnights", "rownames", "region", AFTER_FIRST), "row", (4,), 4),
    "arrivals": Panel(wide("fpp2::arrivals", "rownames", "origin", AFTER_FIRST), "row", (4,), 8),
    "house sales": Panel(long("ggplot2::txhousing", "city date", "sales"), "date", (12,), 12, 120),
    "cigarettes": Panel(long("plm::Cigar", "state year", "sales"), "year", (), 3),
    "births": Panel(
        long("mosaicData::Birthdays", "state date", "births", "state < 'I'"), "date", (7,), 14, 250
    ),
    "stock indices": Panel(
        wide("datasets::EuStockMarkets", "rownames", "market", AFTER_FIRST), "row", (), 10, 400
    ),
    "seat belts": Panel(wide("datasets::Seatbelts", "rownames", "measure", slice(1, 8)), "row", (12,), 12),
    "taxi trips": Panel(shared("nyc_taxi_od", "origin destination hour", TAXIS), "hour", (24, 168), 24, 600),
    "populations": Panel(
        shared("pwt", "country year", "indicator == 'pop' and country < 'G'"), "year", (), 4, 40
    ),
}
# These were chosen with the others, and first run once the defaults were fixed.
FURTHER = {
    "employment": Panel(employment, "month", (12,), 12, 144),
    "hotels": Panel(long("fpp3::aus_accommodation", "State Date", "Takings"), "Date", (4,), 4),
    "prisoners": Panel(long("fpp2::prisonLF", "state gender legal t", "count"), "t", (4,), 4),
    "state product": Panel(long("plm::Produc", "state year", "gsp"), "year", (), 2),
    "violent crime": Panel(long("AER::Guns", "state year", "violent"), "year", (), 2),
    "temperatures": Panel(long("mosaicData::Weather", "city date", "avg_temp"), "date", (), 7),
    "interest rates": Panel(wide("Ecdat::Irates", "rownames", "term", AFTER_FIRST), "row", (), 6, 240),
    "departures": Panel(departures, "day", (7,), 14),
    "mentions": Panel(mentions, "timestamp", (24,), 24),
}
