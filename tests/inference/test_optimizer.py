import copy

import pyro
import pytest
import torch

from csefe_pyro.inference.optimizer import Adam

BETAS = 0.9, 0.99


def tables(count=1):
    """Parameters in Pyro's store, and plain copies for torch's own optimisers."""
    ours = [pyro.param(f"table{number}", torch.randn(6, 3)) for number in range(count)]
    return ours, [each.detach().clone().requires_grad_() for each in ours]


def test_dense_steps_are_torchs_adam_at_each_parameters_share_of_a_changing_rate():
    ours, theirs = tables(3)
    adam = Adam(0.1, BETAS, {ours[1]: 0.25})
    reference = torch.optim.Adam([{"params": [each]} for each in theirs], betas=BETAS)
    for step, rate in enumerate([0.1, 0.1, 0.05, 0.05, 0.01]):
        adam.learning_rate = rate
        for mine, plain, group, share in zip(ours, theirs, reference.param_groups, [1, 0.25, 1], strict=True):
            group["lr"] = share * rate
            plain.grad = None if mine is ours[2] and step % 2 else torch.randn(3, 6).T
            mine.grad = copy.deepcopy(plain.grad)
        adam(set(ours))
        reference.step()
        torch.testing.assert_close(ours, theirs)
        assert all(each.grad is None for each in ours)


@pytest.mark.parametrize("restored", [True, False])
def test_a_new_optimiser_goes_on_alike_only_with_the_state(restored):
    (table,), _ = tables()
    first, second, gradients = Adam(0.1, BETAS), Adam(0.1, BETAS), torch.randn(2, 6, 3)
    table.grad = gradients[0].clone()
    first({table})
    if restored:
        second.set_state(copy.deepcopy(first.get_state()))
    start, ends = table.detach().clone(), []
    for adam in (first, second):
        table.data.copy_(start)
        table.grad = gradients[1].clone()
        adam({table})
        ends.append(table.detach().clone())
    assert torch.equal(*ends) == restored
