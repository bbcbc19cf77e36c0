import pytest
import torch

import csefe_pyro as cs
from csefe_pyro.batching.lists import ListBatcher
from csefe_pyro.batching.rows import Rows
from csefe_pyro.guide.evidence import Evidence
from experiments.speed.dense import DenseBinningGuide
from tests.simulate import random_rows, scrambled


def outputs(guide, rows=(1, 2, 3, 9, 37), **options):
    """A guide's logits, and the gradients of a fixed function of them."""
    data = random_rows(rows, items=60)
    model = scrambled(cs.CSEFE(data.items, 4), 0.7)
    bound, batch = scrambled(guide(**options), 0.2).bind(model), next(data.batches(0))
    logits = bound.posterior(Evidence(model, batch))
    weights = torch.randn(batch.mask.shape, generator=torch.Generator().manual_seed(0)) + 1
    gradients = torch.autograd.grad((logits.logits * weights).sum(), list(bound.part.parameters()))
    return [logits.logits.detach().double(), *(gradient.double() for gradient in gradients)]


SHAPES = [{}, {"hidden": (33, 17), "bins": 9, "width": 0.5, "spacing": 0.4}, {"hidden": (8,)}, {"extra_inputs": False}]


@pytest.mark.parametrize("options", SHAPES)
def test_the_table_form_matches_equation_11(options):
    table = outputs(cs.BinningGuide, gradient_share=1.0, **options)
    dense = outputs(DenseBinningGuide, **options)
    assert (table[0] - dense[0]).abs().max() < 1e-3
    for fast, plain in zip(table[1:], dense[1:], strict=True):
        assert (fast - plain).norm() < 5e-3 * plain.norm()


@pytest.mark.parametrize("options", [*SHAPES[:2], {"gradient_share": 1.0}])
def test_the_fused_network_matches_its_twin(options, monkeypatch):
    rows = (1, 2, 3, 9, 37) * 3
    torch.manual_seed(0)
    fused = outputs(cs.BinningGuide, rows, **options)
    monkeypatch.setattr("csefe_pyro.guide.binning.runs_compiled", lambda *_: False)
    torch.manual_seed(0)
    # The last is the output's bias, whose gradient the fused form takes from all the targets.
    for fast, plain in zip(fused[:-1], outputs(cs.BinningGuide, rows, **options), strict=False):
        assert (fast - plain).norm() < 1e-4 * plain.norm()


def test_the_gradient_from_a_sample_of_targets_is_unbiased():
    rows = (5, 6) * 20
    whole = torch.cat([part.reshape(-1) for part in outputs(cs.BinningGuide, rows, gradient_share=1.0)[1:]])
    samples = torch.stack(
        [torch.cat([part.reshape(-1) for part in outputs(cs.BinningGuide, rows)[1:]]) for _ in range(60)]
    )
    one, mean = (samples[0] - whole).norm(), (samples.mean(0) - whole).norm()
    assert mean < 0.03 * whole.norm() < one


@pytest.mark.parametrize("guide", [cs.BinningGuide, cs.TiltedGuide])
def test_an_untrained_guide_is_the_prior(guide):
    data = random_rows([2, 5, 9], items=20)
    evidence = Evidence(scrambled(cs.CSEFE(data.items, 4)), next(data.batches(0)))
    assert torch.allclose(guide()(evidence).mean, evidence.prior.mean, atol=1e-6)


def test_the_trained_guide_tells_items_apart_and_nears_the_posterior(themed, themed_fit):
    test = themed[2]
    batch = next(ListBatcher(Rows(test.take(test.lengths <= 8).matrix), all_zeros=True, pairs=20_000).epoch(0))
    evidence = Evidence(themed_fit.model, batch)
    with torch.no_grad():
        guide, exact = themed_fit.guide.posterior(evidence), cs.ExactGuide()(evidence)
        subsets = exact.enumerate_support()

        def divergence(distribution):
            log_q = distribution.log_prob(subsets)
            return (batch.weight * (log_q.exp() * (log_q - exact.log_prob(subsets))).nan_to_num().sum(0)).sum()

        assert divergence(guide) < 0.3 * divergence(evidence.prior)

    def spread(distribution):
        highest, lowest = distribution.mean.max(-1).values, distribution.mean.masked_fill(~batch.mask, 1).min(-1).values
        return float((highest - lowest)[batch.value > 0].mean())

    assert spread(exact) > 0.01
    assert spread(guide) == pytest.approx(spread(exact), rel=0.25)
