import numpy as np
import pandas as pd

from csefe_pyro.data.facts import Facts
from csefe_pyro.data.scales import scales_of
from csefe_pyro.data.tokens import tokens_of

RAIN = np.r_[np.zeros(920), np.linspace(1, 30, 79), 9999].astype(str).astype(object)


def test_an_outlier_does_not_erase_a_feature_that_is_mostly_zero():
    (scale,) = scales_of(Facts({"rain": RAIN}))
    levels, weights = scale.encode(RAIN)
    at_dry = (weights * (levels == 0)).sum(1)
    assert len(scale.levels) > 10 and (at_dry[:920] == 1).all() and at_dry[920:].mean() < 0.05


def test_nor_does_a_common_value_take_up_the_bands_of_an_item_feature():
    table = pd.DataFrame({"rain": RAIN}, pd.RangeIndex(1000).astype(str))
    assert sum("from" in token for token in tokens_of(table, table.index)[0]) >= 7
