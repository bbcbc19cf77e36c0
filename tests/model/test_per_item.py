import torch

from csefe_pyro.model.per_item import normal_prior


def test_normal_priors_and_ties_are_plain_sums_of_squares():
    tables = first, second = [torch.randn(5, 3, requires_grad=True) for _ in range(2)]
    found = normal_prior(3.0, first) + normal_prior(7.0, first, around=second)
    expected = -1.5 * first.square().sum() - 3.5 * (first - second).square().sum()
    torch.testing.assert_close(found, expected)
    slopes = list(torch.autograd.grad(found, tables))
    torch.testing.assert_close(slopes, list(torch.autograd.grad(expected, tables)))
