"""The runs in ``frozen-0.2/``: how each was trained, and what it was asked.

Running this file, with release 0.2.0 (commit 5104aae) first on the path, wrote them. They stand for what users have,
and are never written again.
"""

import json
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import csefe_pyro as cs

FROZEN = Path(__file__).parent / "frozen-0.2"
FEATURES = {"feature": ["shop", "warmth"], "time": "day", "exposure": "minutes"}
HISTORY = {"owner": "who", "time": "day"}
STOPPED_AFTER = 3


def part(name):
    return str(FROZEN / "parts" / name)


# For each run: the columns that it reads, its own parts, and its other arguments.
RUNS = {
    "plain": ({}, {}, {}),
    "features": (FEATURES, {}, {}),
    "history": (HISTORY, {}, {}),
    "item-features": ({"item_table": FROZEN / "items.csv"}, {}, {}),
    "posterior": ({}, {}, {"uncertainty": True, "prior": cs.Callers(rank=2)}),
    "posterior-history": (HISTORY, {}, {"uncertainty": True, "prior": cs.Callers(rank=2)}),
    "own-term": ({}, {"terms": [part("predictor.py:Crowding")]}, {}),
    "own-broadcasting-term": ({}, {"terms": [part("predictor.py:BroadcastCrowding")]}, {}),
    "own-links": ({}, {"prior": part("bulk_callers.py:BulkCallers")}, {}),
    "own-scorer-and-pooling": ({}, {"scorer": part("predictor.py:Bounded"), "pooling": part("predictor.py:Best")}, {}),
    "global-latent": ({}, {"prior": part("hierarchical.py:HierarchicalPrior")}, {"preset": "paper"}),
    "latent-vectors": ({}, {}, {}),
    "vectors-guide": ({}, {"guide": part("normal_vectors.py:NormalVectorsGuide")}, {"preset": "paper"}),
    "pooled": (FEATURES | HISTORY, {}, {"preset": "pooled"}),
}
UNFINISHED = {
    "causes-unfinished": (HISTORY, {}, {"epochs": 6, "dim": 4}),
    "paper-unfinished": ({}, {}, {"epochs": 6, "dim": 4, "preset": "paper", "batch_pairs": 2000}),
}


def simulated(rows=720):
    """Three themes of four items. Owners have a favourite, the north buys "a0", and "c3" is for warm days."""
    rng = np.random.default_rng(0)
    who, north, minutes = rng.integers(24, size=rows), rng.random(rows) < 0.5, rng.integers(1, 9, rows)
    warmth = rng.normal(15, 6, rows).round()
    held = rng.random((rows, 12)) < 0.02 * minutes[:, None] ** 0.7
    held |= (rng.integers(4, size=(rows, 1)) == np.arange(12) // 4) & (rng.random((rows, 12)) < 0.6)
    held[np.arange(rows), who % 12] |= rng.random(rows) < 0.6
    held[:, 0] |= rng.random(rows) < 0.5 * north
    held[:, 11] |= rng.random(rows) < 0.6 * (warmth > 18)
    held[:, 6] |= held[:, 1] & (rng.random(rows) < 0.7)
    day = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(rows), "D")
    facts = {"who": who, "day": day, "shop": np.where(north, "north", "south"), "warmth": warmth, "minutes": minutes}
    row, item = held.nonzero()
    labels = [f"{'abc'[at // 4]}{at % 4}" for at in item]
    return pd.DataFrame(facts).iloc[row].assign(row=row, item=labels, value=rng.geometric(0.6 - 0.1 * (row % 3)))


@cache
def rows(name, run):
    """``train``, ``valid`` or ``test``, as a run reads it."""
    return cs.read(FROZEN / f"{name}.csv", row="row", item="item", value="value", **(RUNS | UNFINISHED)[run][0])


def questions(run):
    """By name, a function that asks a fit one question."""
    columns, test = (RUNS | UNFINISHED)[run][0], rows("test", run)
    facts, earlier = {}, {}
    if "feature" in columns:
        facts["given"] = {"shop": "north", "warmth": 21, "minutes": 3, "day": "2021-06-15"}
    if "owner" in columns:
        facts["history"], earlier["earlier"] = [["a2", "b1"], ["b1", "c0"]], [rows("train", run), rows("valid", run)]
    basket = {"a1": 2, "a2": 1, "c0": 3}
    asked = {
        "complete": lambda fit: fit.complete(basket, None, open=False, **facts),
        "complete one": lambda fit: fit.complete(["b2"], None, open=False, order="lift"),
        "complete rows": lambda fit: fit.complete(test.take(range(4)), None, open=False, **earlier),
        "complete open": lambda fit: fit.complete(basket, None, open=True, **facts),
        "complete open one": lambda fit: fit.complete(["b2"], None, open=True),
        "explain": lambda fit: fit.explain(basket, "b2", **facts),
        "explain a value": lambda fit: fit.explain(basket, "b2", value=3, **facts),
        "explain open": lambda fit: fit.explain(basket, "b2", open=True, **facts),
        "oddities": lambda fit: fit.oddities(basket, **facts),
        "together": lambda fit: fit.together("a1", None),
        "similar": lambda fit: fit.similar("a1", None),
        "callers": lambda fit: fit.callers("b2", None),
        "pairs": lambda fit: fit.pairs(None),
        "vectors": lambda fit: fit.vectors().iloc[:, :4],
        "evaluate": lambda fit: fit.evaluate(test, zero_weight=1, **earlier)[["log_likelihood", "standard_error"]],
    }
    if facts:
        asked["complete nothing"] = lambda fit: fit.complete([], None, open=False, **facts)
        asked["explain nothing"] = lambda fit: fit.explain([], "b1", **facts)
    if "item_table" in columns:
        asked["complete from an unseen item"] = lambda fit: fit.complete(["a4"], None, open=False)
        asked["explain an unseen item"] = lambda fit: fit.explain(basket, "a4")
    return asked


def plain(answer):
    """The numbers of an answer, by column and then by label."""
    frame = pd.DataFrame({"value": answer.astype(float)}) if isinstance(answer, pd.Series) else answer
    numbers = frame.select_dtypes(["number", "bool"]).astype(float)
    return {
        str(column): {str(label): round(value, 6) for label, value in numbers[column].dropna().items()}
        for column in numbers
    }


def answers(fit, asked):
    """The ``plain`` answer to each question that the fit does not refuse."""
    found = {}
    for name, ask in asked.items():
        try:
            found[name] = plain(ask(fit))
        except cs.InputError as refusal:
            print(f"{name} is refused: {refusal}")
    return found


def interrupt(fit):
    if len(fit.history) == STOPPED_AFTER:
        raise KeyboardInterrupt


def freeze(run):
    _, parts, arguments = (RUNS | UNFINISHED)[run]
    train, valid, stored = rows("train", run), rows("valid", run), {}
    if run in UNFINISHED:
        cs.fit(train, valid=valid, out=FROZEN / run, callbacks=[interrupt], **arguments)
        stored["unbroken"] = list(cs.fit(train, valid=valid, **arguments).history["validation"])
    else:
        epochs = 12 if "preset" in arguments else 25 if parts else 60
        size = {"model": cs.Causes(train.items, dim=4, latent_vectors=True)} if run == "latent-vectors" else {"dim": 4}
        cs.fit(train, valid=valid, epochs=epochs, learning_rate=0.05, **size, **parts, **arguments).save(FROZEN / run)
    fit = cs.load(FROZEN / run, **parts)
    stored |= {"validation": list(fit.history["validation"]), "answers": answers(fit, questions(run))}
    (FROZEN / f"{run}.json").write_text(json.dumps(stored) + "\n", encoding="utf-8")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    lines = simulated()
    for name, (first, last) in {"train": (0, 519), "valid": (520, 659), "test": (660, 719)}.items():
        lines[lines["row"].between(first, last)].to_csv(FROZEN / f"{name}.csv", index=False)
    labels = [f"{theme}{at}" for theme in "abc" for at in range(4)] + ["a4"]
    described = {"item": labels, "aisle": [label[0] for label in labels], "price": [1 + at % 5 for at in range(13)]}
    pd.DataFrame(described).to_csv(FROZEN / "items.csv", index=False)
    for run in RUNS | UNFINISHED:
        if not (FROZEN / f"{run}.json").exists():
            freeze(run)
