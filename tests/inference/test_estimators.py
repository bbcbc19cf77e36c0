"""The estimators of the guide's gradient against enumeration, and the rest of what a study of guides needs."""

from itertools import product

import numpy as np
import pytest
import torch
from pyro import poutine
from pyro.infer import TraceEnum_ELBO, config_enumerate
from torch.distributions import kl_divergence

import csefe_pyro as cs
from csefe_pyro.inference.losses import OwnLoss
from guides.relaxed import Gumbel, Rebar
from tests.simulate import random_rows, scrambled, themed_baskets

DATA = random_rows([3, 3, 2], items=5)
QUICK = {"dim": 2, "epochs": 1, "progress": False}


def distribution(seed):
    torch.manual_seed(seed)
    return cs.ConstrainedBernoulli(2 * torch.randn(3, 4) - 1, torch.arange(4) < torch.tensor([[4], [2], [1]]))


def test_entropy_and_kl_are_those_of_the_listed_subsets():
    first, second = distribution(0), distribution(1)
    log_p, log_q = (each.log_prob(first.enumerate_support()).nan_to_num(neginf=-1e3) for each in (first, second))
    torch.testing.assert_close(first.entropy(), -(log_p.exp() * log_p).sum(0), atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(
        kl_divergence(first, second), (log_p.exp() * (log_p - log_q)).sum(0), atol=1e-5, rtol=1e-4
    )


def test_a_relaxed_draw_comes_with_an_exact_one_and_nears_it():
    law = distribution(0)
    exact, relaxed = law.relaxed(0.01, (20_000,))
    seen = (exact[:, None] == law.enumerate_support()).all(-1).float().mean(0)
    torch.testing.assert_close(seen, law.log_prob(law.enumerate_support()).exp(), atol=0.015, rtol=0)
    for each in relaxed, law.relaxed(0.01, given=exact)[1]:
        assert (each - exact).abs().mean() < 0.01
    warm, again = law.relaxed(1.0, (20_000,))[1], law.relaxed(1.0, given=exact)[1]
    torch.testing.assert_close(warm.mean(0), again.mean(0), atol=0.015, rtol=0)


@pytest.mark.parametrize(
    ("loss", "draws"), [(OwnLoss(Rebar(64)), 1), (cs.VimcoLoss(2), 2), (OwnLoss(Gumbel(64, 2.0)), 1)]
)
def test_the_mean_gradient_is_that_of_enumeration_unless_it_is_said_to_be_biased(loss, draws):
    torch.manual_seed(0)
    model, guide = scrambled(cs.CSEFE(DATA.items, 2)).requires_grad_(False), cs.TiltedGuide((4,))
    bound, batch = scrambled(guide, 0.3).bind(model), next(DATA.batches(0)).unpadded()
    evidence, weights = cs.Evidence(model, batch), guide.network[-1].bias
    subsets = evidence.prior.enumerate_support(expand=False)
    log_q, log_p = (
        each.clamp(min=-50) for each in (guide(evidence).log_prob(subsets), evidence.conditional.log_joint(subsets))
    )
    tuples = torch.tensor(list(product(range(len(subsets)), repeat=draws)))
    bounds = (log_q[tuples].sum(1).exp() * (log_p - log_q)[tuples].logsumexp(1)).sum(0)
    (exact,), found = torch.autograd.grad(-batch.scale * batch.weight @ bounds, weights), []
    for _ in range(100 * draws**2):
        weights.grad = None
        loss.loss_and_grads(model, bound, batch)
        found.append(weights.grad)
    misses = (torch.stack(found).mean(0) - exact).abs() / torch.stack(found).std(0) * len(found) ** 0.5
    assert (misses.max() < 4) == (type(getattr(loss, "function", None)) is not Gumbel)


def test_a_baseline_lowers_the_variance_and_enumeration_has_none():
    data = themed_baskets(40, themes=3, size=4)
    model, guide = scrambled(cs.CSEFE(data.items, 2)).requires_grad_(False), scrambled(cs.BinningGuide(), 0.2)
    batch = next(data.batches(0)).unpadded()
    bare, with_baseline = (
        cs.testing.gradient_variance(model, guide, cs.ELBO(4, each), batch, 10) for each in ("none", "leave-one-out")
    )
    assert with_baseline.guide < bare.guide / 2 and bare.model == 0 and guide.from_score.grad is None

    def listing(model, bound, batch):
        return TraceEnum_ELBO(max_plate_nesting=1).differentiable_loss(
            poutine.block(model, hide=["parameter_prior"]), config_enumerate(bound), batch
        )

    assert len(batch) > 100 and cs.testing.gradient_variance(model, guide, listing, batch, 3).guide < 1e-6 * bare.guide


def test_the_autoregressive_guide_passes_the_checks():
    cs.testing.check_guide(cs.AutoregressiveGuide)


def test_one_failed_check_hides_no_other():
    class Undeclared(cs.AutoregressiveGuide):
        depends_on_order, unsaved = False, 0.0

        def prepare(self, data):
            self.unsaved = 1.0

        def forward(self, evidence):
            logits = torch.arange(evidence.batch.width) + self.unsaved + 0 * self.gate[0]
            return cs.ConstrainedBernoulli(logits.expand(evidence.batch.mask.shape), evidence.batch.mask)

    with pytest.raises(AssertionError, match=r"(?s)check of order.*check of saving"):
        cs.testing.check_guide(Undeclared, cs.ConstrainedBernoulliPrior)


class Dropped(cs.Term):
    def __init__(self):
        super().__init__()
        self.level, self.dropout = cs.PerItem(around=-1.0), torch.nn.Dropout(0.5)

    def forward(self, batch):
        return self.dropout(self.level.of_targets(batch))


class DroppedGuide(cs.TiltedGuide):
    def __init__(self):
        super().__init__()
        self.network.insert(2, torch.nn.Dropout(0.5))


def test_dropout_acts_in_training_alone(tmp_path):
    fit = cs.fit(themed_baskets(60), guide=DroppedGuide, terms=[Dropped()], out=tmp_path, **QUICK)
    assert fit.model.terms[0].training
    fits = fit, fit, cs.load(tmp_path, terms=Dropped, guide=DroppedGuide)
    first, *others = (
        each.explain(["0-1", "1-1"], "0-0", guide=True).join(each.complete("0-0", None), rsuffix="_") for each in fits
    )
    assert all(first.equals(each) for each in others)
    cs.testing.check_guide(DroppedGuide, cs.ConstrainedBernoulliPrior)


def test_a_comparison_counts_the_spread_between_seeds():
    train, test = themed_baskets(60), themed_baskets(30, seed=1)
    fits = [cs.fit(train, preset="paper", seed=seed, **QUICK) for seed in range(4)]
    each = cs.compare(fits, test, draws=20).value.to_numpy()
    line = cs.compare({"a": fits[:2], "b": fits[2:]}, test, draws=20).loc["log_likelihood", "b"]
    assert line.value == pytest.approx(each[2:].mean()) and line.difference == pytest.approx(
        each[2:].mean() - each[:2].mean()
    )
    assert line.difference_error > np.hypot(each[0] - each[1], each[2] - each[3]) / 2


def test_a_summary_says_which_model_this_is(tmp_path):
    data = themed_baskets(40)
    default, paper = cs.fit(data, **QUICK), cs.fit(data, prior="constrained", loss=Gumbel(), out=tmp_path, **QUICK)
    assert list(default.summary()[:2]) == ["causes", "recommended"] and "beta" not in default.summary()
    assert list(cs.load(tmp_path).summary()[["preset", "likelihood", "objective"]]) == ["paper", "poisson", "Gumbel"]
    with pytest.raises(cs.InputError, match="Leave out `open=`"):
        paper.complete("0-0", open=True)
