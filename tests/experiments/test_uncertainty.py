import json

import numpy as np
import pytest

from experiments import laws, records, uncertainty


@pytest.mark.parametrize("family", laws.FAMILIES)
def test_a_laws_rows_follow_its_stated_probabilities(family):
    law = laws.Law(family, 0, items=5)
    rows, context = law.sample(200_000), np.array([[0.0, 0, 0, 0, 1]])
    seen = rows[(rows[:, 1:] == context[:, 1:]).all(1), 0]
    assert seen.mean() == pytest.approx(law.closed(context)[0, 0], abs=4 * seen.std() / len(seen) ** 0.5)
    longer = rows[rows.sum(1) > 1]
    seen = longer[(longer * law.rng.random(longer.shape)).argmax(1) == 4]
    assert seen.mean(0) == pytest.approx(law.open(context)[0], abs=2 / len(seen) ** 0.5)


def test_the_docs_hold_the_stored_results():
    tables = uncertainty.tables(json.loads(uncertainty.PATH.read_text()))
    text = "".join((records.ROOT / "docs" / name).read_text("utf-8") for name in ("uncertainty.md", "diagnostics.md"))
    assert all(table in text for table in tables.values())
