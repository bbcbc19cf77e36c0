from dataclasses import replace

import pytest
import torch

from csefe_pyro.model.per_item import normal_prior


@pytest.mark.parametrize("sparse", [False, True])
def test_normal_priors_and_ties_are_plain_sums_of_squares(themed, sparse):
    batch = replace(
        next(themed[0].batches(0)), sparse=sparse, prior_shares=(torch.arange(5), torch.ones(5)) if sparse else None
    )
    tables = first, second = [torch.randn(5, 3, requires_grad=True) for _ in range(2)]
    found = normal_prior(batch, 3.0, first) + normal_prior(batch, 7.0, first, around=second)
    expected = -1.5 * first.square().sum() - 3.5 * (first - second).square().sum()
    torch.testing.assert_close(found, expected)
    slopes = [slope.to_dense() for slope in torch.autograd.grad(found, tables)]
    torch.testing.assert_close(slopes, list(torch.autograd.grad(expected, tables)))
