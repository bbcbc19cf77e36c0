"""The runs in ``frozen-0.4/``, in format 4. Most are trained and asked as those of the same names in ``runs_0_3``.

``python -m tests.release.runs_0_4`` wrote them. They stand for what users have, and are never written again.
"""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import csefe_pyro as cs
from tests.release.runs_0_2 import answers
from tests.release.runs_0_3 import freeze

FROZEN = Path(__file__).parent / "frozen-0.4"
NAMES = ("features", "item-features", "posterior-history", "long-rows", "prices", "pooled", "causes-unfinished")
_OF_TEXT = {
    "complete": lambda fit: fit.complete("b c d", None),
    "explain": lambda fit: fit.explain("a b c d e", "c"),
    "similar": lambda fit: fit.similar("c"),
}
# The questions to runs of the kinds that are new in this format.
OF_NEW_KINDS = {
    "ordered": _OF_TEXT,
    "ordered-paper": _OF_TEXT,
    "choices": {
        "effects": lambda fit: fit.effects("price"),
        "predict": lambda fit: fit.predict(cells={"a": {"price": 2}}),
    },
    "signed": {"complete": lambda fit: fit.complete({"a": -1, "b": 0}), "similar": lambda fit: fit.similar("c")},
}


def trained(run):
    rng, letters, options = np.random.default_rng(0), np.array(list("abcdef")), {"dim": 4, "epochs": 20}
    if run == "signed":
        table = pd.DataFrame(rng.normal(size=(100, 2)) @ rng.normal(size=(2, 6)), columns=letters)
        return cs.fit(cs.Dataset.from_frame(table, layout="wide", row="none", negative="keep"), **options)
    if run == "choices":
        lines = pd.DataFrame({"row": np.arange(200).repeat(6), "item": np.tile(letters, 200)})
        lines["price"] = rng.uniform(1, 3, len(lines))
        liking = (rng.gumbel(size=len(lines)) - lines["price"]).groupby(lines["row"])
        return cs.fit(cs.Dataset.from_frame(lines.loc[liking.idxmax(), ["row", "item"]], cell_table=lines), **options)
    words = letters[rng.integers(3, size=(100, 8)).cumsum(1) % 6].tolist()
    links = {"preset": "paper"} if run == "ordered-paper" else {"prior": cs.Callers(2)}
    return cs.fit(cs.Dataset.from_baskets(words, ordered=True), window=(2, 2), **links, **options)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for run in (run for run in (*NAMES, *OF_NEW_KINDS) if not (FROZEN / f"{run}.json").exists()):
        if run in NAMES:
            freeze(run, FROZEN)
        else:
            trained(run).save(FROZEN / run)
            stored = {"answers": answers(cs.load(FROZEN / run), OF_NEW_KINDS[run])}
            (FROZEN / f"{run}.json").write_text(json.dumps(stored) + "\n", encoding="utf-8")
