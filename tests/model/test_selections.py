"""The sum over the selections of a wide context, against listing them."""

import pytest
import torch

import csefe_pyro as cs
from csefe_pyro.distributions.subsets import all_subsets
from csefe_pyro.model.causes.selections import mean_of_several
from tests.simulate import random_rows, scrambled


@pytest.mark.parametrize(
    "rates", [[0.1, 0.5, 0.02, 1.0, 0.0], [1e-4, 3e-4, 0.0, 1e-4, 2e-4], [30.0, 0.3, 4.0, 0.1, 0.5]]
)
def test_selections_of_several_have_their_exact_law(rates):
    rates, scores = torch.tensor([rates]), torch.tensor([[1.0, 10.0, 100.0, 1000.0, 10000.0]])
    subsets, fires = all_subsets(5, rates.device).double(), -(-rates.double()).expm1()
    mass = torch.where(subsets > 0, fires, 1 - fires).prod(1) * (subsets.sum(1) > 1)
    drawn = mean_of_several(rates.expand(20, -1), scores.expand(20, -1), 500).reshape(-1, 1)
    shares = ((drawn - subsets @ scores[0].double() / subsets.sum(1)).abs() < 0.01).double().mean(0)
    assert shares.tolist() == pytest.approx((mass / mass.sum()).tolist(), abs=0.015)


@pytest.mark.parametrize("highest", [2, 9])
@torch.no_grad()
def test_the_amounts_of_a_wide_context_are_summed_as_listing_would(highest):
    data = random_rows([10, 8], items=14, highest=highest)
    model = cs.Causes(data.items, 3, prior=cs.Callers(rank=2), themes=2)
    model.initialize(data, 1.0)
    # A sharp copy of the callers' amount would rest on a few rare selections.
    scrambled(model, 0.3).likelihood.sharpness.zero_()
    batch = max(model.scoring_batcher(data, 1.0, False).epoch(0), key=lambda batch: batch.width)
    selecting = model.conditional(batch).selecting
    listed = selecting.log_joint(all_subsets(selecting.batch.width, "cpu").float()[:, None]).logsumexp(0)
    assert selecting.log_marginal(300_000).tolist() == pytest.approx(listed.tolist(), abs=0.01)
