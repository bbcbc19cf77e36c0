import pyro
import pytest
import torch

from csefe_pyro.inference import optimizer


@pytest.mark.parametrize("sparse", [False, True])
def test_the_steps_are_torchs_adam(sparse):
    start = torch.randn(6, 3)
    ours, theirs = pyro.param("csefe_model.table", start.clone()), start.clone().requires_grad_()
    adam, reference = optimizer.Adam(0.1), torch.optim.Adam([theirs], lr=0.1, betas=optimizer._BETAS)
    for _ in range(5):
        theirs.grad = torch.randn(6, 3) * torch.tensor([1, 0, 1, 1, 0, 1])[:, None]
        ours.grad = theirs.grad.to_sparse(1) if sparse else theirs.grad.clone()
        adam({ours})
        reference.step()
    assert torch.allclose(ours, theirs, atol=1e-6)
    assert torch.equal(ours[[1, 4]], start[[1, 4]])
