"""Small stand-ins for the data and the fits of the manual's examples."""

import lzma
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import csefe_pyro as cs
from tests.shortcuts import rough_posterior
from tests.simulate import random_rows

GIFTS = [
    "JUMBO BAG RED RETROSPOT",
    "PAPER CHAIN KIT 50'S CHRISTMAS",
    "PAPER CHAIN KIT VINTAGE CHRISTMAS",
    "PARTY BUNTING",
    "POST",
    "DOT",
    "M",
]


@cache
def few_trips():
    """A twentieth of the built-in trips, of which a range takes a twentieth as many."""
    trips = cs.trips().take(range(0, 20_000, 20))
    take = trips.take
    trips.take = lambda at: take(range(at.start // 20, at.stop // 20) if isinstance(at, range) else at)
    return trips


def invoices(path):
    row, item = (np.random.default_rng(0).random((500, len(GIFTS))) < 0.7).nonzero()
    names = np.array(GIFTS)[item]
    lines = {"InvoiceNo": row, "StockCode": names, "Description": names, "Quantity": 1, "CustomerID": 12340 + row % 20}
    days = pd.Timestamp("2010-12-01") + pd.to_timedelta(row * 3 // 4, "D")
    pd.DataFrame(lines).assign(InvoiceDate=days, Country=np.where(row % 2, "France", "Spain")).to_parquet(path)


def surveys(path):
    row, item = (np.random.default_rng(0).random((300, 6)) < 0.5).nonzero()
    covers = np.array(["deciduousForest", "evergreenForest", "woodyWetlands"])
    lines = pd.DataFrame({"plotID": row % 30, "pointID": row, "taxon_name": [f"bird {n}" for n in item], "value": 1})
    lines = lines.assign(taxon_rank="species", siteID=np.where(row % 2, "HARV", "BART"), nlcdClass=covers[row % 3])
    lines["observation_datetime"] = [f"2019-06-{1 + n % 28:02}" for n in row]
    pytest.importorskip("pyreadr").write_rdata(path, lines, df_name="data_bird")


def checklists(path):
    lines = random_rows([2, 3, 5] * 10, items=8).to_frame()
    columns = {
        "SAMPLING EVENT IDENTIFIER": "S" + lines["row"].astype(str),
        "COMMON NAME": "Bird " + lines["item"].astype(str),
        "OBSERVATION COUNT": lines["value"].astype(int),
        "CATEGORY": "species",
        "ALL SPECIES REPORTED": 1,
        "OBSERVATION DATE": "2020-06-0" + (1 + lines["row"] % 9).astype(str),
        "DURATION MINUTES": 10 + lines["row"],
    }
    pd.DataFrame(columns).to_csv(path, sep="\t", index=False)


FILES = {
    "online-retail.parquet": invoices,
    "data_bird.rda": surveys,
    "ebd.txt": checklists,
    "baskets.csv": lambda path: random_rows([2, 3, 5] * 10, items=8).to_frame().to_csv(path, index=False),
    "wikipedia.txt.xz": lambda path: Path(path).write_bytes(
        lzma.compress(b"she played the violin in the orchestra\nthe capital of peru\n" * 10)
    ),
}


@pytest.fixture
def stand_ins(tmp_path, monkeypatch):
    """Makes every fit short, in an empty folder. It gives a function that writes the files that a text names."""
    trips, fit = few_trips(), cs.fit

    def short_fit(train, *parts, **options):
        some = train if len(train) <= 1000 else train.take(np.arange(0, len(train), len(train) // 1000))
        return fit(some, *parts, **options | {"epochs": 1})

    monkeypatch.setattr(cs, "trips", lambda: trips)
    monkeypatch.setattr(cs, "fit", short_fit)
    monkeypatch.setattr("csefe_pyro.api.validation.fit", short_fit)
    monkeypatch.setattr("csefe_pyro.analysis.checks.posterior.DRAWS", 50)
    monkeypatch.chdir(tmp_path)
    with rough_posterior():
        yield lambda text: [write(name) for name, write in FILES.items() if name in text]
