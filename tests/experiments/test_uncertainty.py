import numpy as np
import pytest

from experiments import laws


@pytest.mark.parametrize("family", laws.FAMILIES)
def test_a_laws_rows_follow_its_stated_probabilities(family):
    law = laws.Law(family, 0, items=5)
    rows, context = law.sample(200_000), np.array([[0.0, 0, 0, 0, 1]])
    seen = rows[(rows[:, 1:] == context[:, 1:]).all(1), 0]
    assert seen.mean() == pytest.approx(law.closed(context)[0, 0], abs=4 * seen.std() / len(seen) ** 0.5)
    longer = rows[rows.sum(1) > 1]
    seen = longer[(longer * law.rng.random(longer.shape)).argmax(1) == 4]
    assert seen.mean(0) == pytest.approx(law.open(context)[0], abs=2 / len(seen) ** 0.5)
