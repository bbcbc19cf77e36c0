"""The runs in ``frozen-0.3/``, in format 3: how each was trained, and what it was asked.

``python -m tests.release.runs_0_3`` wrote them, from the rows of ``frozen-0.2/``. They stand for what users have, and
are never written again.
"""

import json
import warnings
from functools import cache
from pathlib import Path

import pandas as pd

import csefe_pyro as cs
from tests.release import runs_0_2
from tests.release.runs_0_2 import answers, interrupt

FROZEN = Path(__file__).parent / "frozen-0.3"
OWN_PARTS = {"callers": [str(FROZEN / "theme_caller.py:ThemeCaller")]}
# For each run: the run of 0.2 whose rows and questions it takes, its own parts, and its other arguments.
RUNS = {
    "features": ("features", {}, {}),
    "item-features": ("item-features", {}, {}),
    "posterior-history": ("history", {}, {"uncertainty": True}),
    "counted-links": ("plain", {}, {}),
    "own-caller": ("plain", OWN_PARTS, {}),
    "prices": ("plain", {}, {}),
    "refreshed": ("plain", {}, {}),
    "pooled": ("pooled", {}, {"preset": "pooled"}),
    # Commit 0668f2e wrote these, and 40ac6cf those above.
    **{run: (run, *runs_0_2.RUNS[run][1:]) for run in ("own-term", "own-links", "own-scorer-and-pooling")},
    **{run: (run, *runs_0_2.RUNS[run][1:]) for run in ("global-latent", "vectors-guide", "latent-vectors")},
    "history": ("history", {}, {}),
    "own-term-history": ("history", {"terms": [runs_0_2.part("predictor.py:Crowding")]}, {}),
    "long-rows": ("plain", {}, {}),
}
UNFINISHED = {
    "causes-unfinished": ("history", {}, {"epochs": 6, "dim": 4}),
    "paper-unfinished": ("plain", {}, {"epochs": 6, "dim": 4, "preset": "paper", "batch_pairs": 2000}),
}


@cache
def rows(name, run):
    if run == "long-rows":
        return cs.read(FROZEN / f"long-{name}.csv")
    if run != "prices":
        return runs_0_2.rows(name, (RUNS | UNFINISHED)[run][0])
    columns = {"row": "row", "item": "item", "value": "value", "cell_table": pd.read_csv(FROZEN / "shelf.csv")}
    return cs.read(runs_0_2.FROZEN / f"{name}.csv", **columns)


def questions(run):
    """By name, a function that asks a fit one question."""
    like = (RUNS | UNFINISHED)[run][0]
    asked = runs_0_2.questions(like) | {"substitutes": lambda fit: fit.substitutes("a1")}
    if like in ("features", "history", "pooled"):
        earlier = {"earlier": rows("train", run)} if like != "features" else {}
        asked["predict"] = lambda fit: fit.predict(rows("test", run).take(range(4)), **earlier)
    if run == "prices":
        asked["effects"] = lambda fit: fit.effects("price")
        asked["complete at a price"] = lambda fit: fit.complete(["a1"], None, open=False, cells={"a0": {"price": 3}})
    if run == "long-rows":
        for size in (8, 16, 28):
            cart = [f"{theme}{at}" for at in range(12) for theme in "abc"][:size]
            asked[f"complete {size}"] = lambda fit, cart=cart: fit.complete(cart, None, open=True)
        asked["complete without"] = lambda fit: fit.complete(["a1"], None, absent=["b1"])
    return asked


def trained(run):
    _, parts, arguments = RUNS[run]
    train, valid, options = rows("train", run), rows("valid", run), {"epochs": 30, "learning_rate": 0.05}
    if run == "counted-links":
        return cs.fit(train, cs.Causes(train.items, dim=4, learned_callers=6), valid=valid, **options)
    if run == "long-rows":
        model = cs.Causes(train.items, 4, prior=cs.Callers(rank=2), themes=4, learned_callers=12)
        return cs.fit(train, model, valid=valid, uncertainty=True, **options)
    if run == "latent-vectors":
        return cs.fit(train, cs.Causes(train.items, 4, latent_vectors=True, themes=4), valid=valid, **options)
    links = {} if "preset" in arguments or "prior" in parts else {"prior": cs.Callers(rank=2)}
    fit = cs.fit(train, valid=valid, dim=4, **links, **options, **parts, **arguments)
    return cs.fit(valid, warm_start=fit) if run == "refreshed" else fit


def freeze(run, folder=FROZEN):
    _, parts, arguments = (RUNS | UNFINISHED)[run]
    stored = {}
    if run in UNFINISHED:
        train, valid = rows("train", run), rows("valid", run)
        cs.fit(train, valid=valid, out=folder / run, callbacks=[interrupt], **arguments)
        stored["unbroken"] = list(cs.fit(train, valid=valid, **arguments).history["validation"])
    else:
        trained(run).save(folder / run)
    fit = cs.load(folder / run, **parts)
    stored["answers"] = answers(fit, questions(run))
    (folder / f"{run}.json").write_text(json.dumps(stored) + "\n", encoding="utf-8")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for run in RUNS | UNFINISHED:
        if not (FROZEN / f"{run}.json").exists():
            freeze(run)
