"""Wrote ``frozen/``, with release 0.1.0 (commit dff3dcf) first on the path: ``python -m tests.release.freeze``.

Those files stand for what users have, and are never written again.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import csefe_pyro as cs
from tests.release.describe import answers

FROZEN = Path(__file__).parent / "frozen"
CALLS = {
    "default": {"epochs": 5},
    "paper": {"epochs": 5, "preset": "paper", "dim": 4, "batch_pairs": 2000, "zero_weight": 0.5},
}
STOPPED_AFTER = 3


def simulated(rows, seed):
    """Each row draws on one or two of four themes. Item "b2" is the third of the second theme."""
    rng = np.random.default_rng(seed)
    lines = [
        (row, f"{theme}{item}", rng.geometric(0.6))
        for row in range(rows)
        for theme in rng.choice(list("abcd"), rng.integers(1, 3), replace=False)
        for item in rng.choice(4, rng.integers(2, 5), replace=False)
    ]
    return pd.DataFrame(lines, columns=["row", "item", "value"])


def interrupt(fit):
    if len(fit.history) == STOPPED_AFTER:
        raise KeyboardInterrupt


def write(name, value):
    """JSON with a line for each entry of each entry."""
    groups = [
        f"{json.dumps(key)}: {{\n" + ",\n".join(f" {json.dumps(k)}: {json.dumps(v)}" for k, v in group.items()) + "\n}"
        if isinstance(group, dict)
        else f"{json.dumps(key)}: {json.dumps(group)}"
        for key, group in value.items()
    ]
    (FROZEN / name).write_text("{\n" + ",\n".join(groups) + "\n}\n", encoding="utf-8")


def freeze():
    FROZEN.mkdir()
    simulated(150, 0).to_csv(FROZEN / "train.csv", index=False)
    simulated(30, 1).to_csv(FROZEN / "valid.csv", index=False)
    train, valid = cs.read(FROZEN / "train.csv"), cs.read(FROZEN / "valid.csv")
    stored = {}
    for name, call in CALLS.items():
        cs.fit(train, valid=valid, out=FROZEN / f"{name}-unfinished", callbacks=[interrupt], **call)
        cs.fit(train, valid=valid, **call).save(FROZEN / name)
        for run in (name, f"{name}-unfinished"):
            fit = cs.load(FROZEN / run)
            options = {key: str(value) for key, value in fit.options.items()}
            stored[run] = {"options": options, "validation": list(fit.history["validation"]), **answers(fit, valid)}
    write("answers.json", stored)


if __name__ == "__main__":
    freeze()
