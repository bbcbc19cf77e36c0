import json

import numpy as np

from experiments import records, uncertainty


def test_the_simulations_rows_follow_its_stated_conditionals():
    law = uncertainty.Ising(0, items=5)
    rows = law.sample(100_000)
    for context in ([0, 0, 0, 1], [0, 0, 1, 1]):
        seen = rows[(rows[:, 1:] == context).all(1), 0]
        chance = 1 / (1 + np.exp(-law.logits(np.array([0, *context]))[0]))
        assert abs(seen.mean() - chance) < 4 * np.sqrt(chance / len(seen))


def test_the_docs_hold_the_stored_results():
    tables = uncertainty.tables(json.loads(uncertainty.PATH.read_text()))
    text = "".join((records.ROOT / "docs" / name).read_text("utf-8") for name in ("uncertainty.md", "diagnostics.md"))
    assert all(table in text for table in tables.values())
