"""The CUDA path: against the CPU where there is a GPU, and on the meta device everywhere."""

import copy
import warnings

import numpy as np
import pytest
import torch
from pyro import poutine
from pyro.infer import SVI, TraceGraph_ELBO
from pyro.optim import Adam

import csefe_pyro as cs
from csefe_pyro.batching.lists import ListBatcher
from csefe_pyro.batching.rows import Rows
from csefe_pyro.distributions.validation import unvalidated
from csefe_pyro.inference.distributed import Team
from csefe_pyro.inference.record import Record
from csefe_pyro.inference.settings import Settings
from csefe_pyro.inference.training import Trainer
from tests.simulate import random_rows, scrambled

LIKELIHOODS = [cs.Poisson, cs.Binomial, cs.NegativeBinomial, cs.BetaBinomial, cs.Hurdle, cs.HurdleLogNormal]
SETUPS = [
    *[(likelihood, cs.ConstrainedBernoulliPrior, cs.BinningGuide, {}) for likelihood in LIKELIHOODS],
    (cs.Poisson, cs.NoSelection, cs.BinningGuide, {}),
    (cs.Poisson, cs.AffinityPrior, cs.TiltedGuide, {}),
    (cs.Poisson, cs.ConstrainedBernoulliPrior, cs.PriorGuide, {}),
    (cs.Poisson, cs.ConstrainedBernoulliPrior, cs.BinningGuide, {"baseline": "learned"}),
    (cs.Hurdle, cs.AffinityPrior, cs.BinningGuide, {"objective": "importance"}),
    (cs.Hurdle, cs.AffinityPrior, None, {"objective": "marginal"}),
    (cs.Hurdle, cs.ConstrainedBernoulliPrior, None, {"objective": "marginal"}),
]
CAUSES = [(likelihood, cs.Callers, cs.BinningGuide, {}) for likelihood in (cs.Counts, cs.Ratings, cs.Amounts)]
every_setup = pytest.mark.parametrize(("likelihood", "prior", "guide", "options"), SETUPS + CAUSES)


@pytest.fixture(scope="module")
def data():
    return random_rows([1, 2, 3, 5, 8, 13, 21, 34] * 6, items=60)


def build(data, likelihood, prior, guide):
    family = cs.Causes if prior is cs.Callers else cs.CSEFE
    model = scrambled(family(data.items, 6, likelihood(), prior(), size_effect=True, pooling=0.5), 0.2)
    return model, guide and scrambled(guide(), 0.1)


@every_setup
def test_a_step_reads_nothing_from_the_device_and_leaves_no_tensor_on_the_cpu(data, likelihood, prior, guide, options):
    """The meta device holds no numbers, so any read from it fails."""
    model, guide = build(data, likelihood, prior, guide)
    batch = next(model.batcher(data, zero_weight=0.5).epoch(0))
    batch = batch.on(torch.device("meta"))
    model.to("meta")
    bound, loss = guide and guide.bind(model), Settings(**options).loss(model)
    with unvalidated():
        value = loss.terms(model, bound, batch)[1]
        value.backward()
        conditional = model.conditional(batch)
        answers = conditional.log_marginal(16), conditional.presence_logit(16)
    assert all(tensor.is_meta for tensor in (value, model.rho.grad, *answers))


@pytest.mark.cuda
@pytest.mark.parametrize(("likelihood", "prior", "guide"), [setup[:3] for setup in SETUPS[:9] + CAUSES])
def test_log_probabilities_and_gradients_match_the_cpu(data, likelihood, prior, guide):
    model, guide = build(data, likelihood, prior, guide)
    guide.gradient_share = 1.0
    batch = next(data.batches(0))
    selection = model.conditional(batch).selecting.prior.sample()
    results = []
    for device in ("cpu", "cuda"):
        moved, on_device = next(data.batches(0, device=device)), copy.deepcopy(model).to(device)
        bound = copy.deepcopy(guide).bind(on_device)
        given = {"selection": selection.to(device)}
        sums = [
            poutine.trace(poutine.condition(fn, given)).get_trace(moved).log_prob_sum() for fn in (on_device, bound)
        ]
        sum(sums).backward()
        parameters = [*on_device.parameters(), *bound.part.parameters()]
        results.append([*sums, *(parameter.grad for parameter in parameters if parameter.grad is not None)])
    for on_cpu, on_gpu in zip(*results, strict=True):
        assert (on_gpu.cpu() - on_cpu).norm() <= 1e-3 * on_cpu.norm() + 1e-4


@pytest.mark.cuda
def test_the_sampler_draws_the_mean_and_never_padding():
    logits = torch.randn(40, 300, device="cuda") * 2 + torch.linspace(-40, 5, 40, device="cuda")[:, None]
    context = torch.rand(40, 300, device="cuda") < 0.6
    distribution = cs.ConstrainedBernoulli(logits, context)
    draws = distribution.sample((20_000,))
    assert distribution.log_prob(draws).isfinite().all()
    assert (draws.mean(0) - distribution.mean).abs().max() < 0.02


@pytest.mark.cuda
@every_setup
def test_a_step_waits_for_the_device_at_most_once(data, likelihood, prior, guide, options):
    model, guide = build(data, likelihood, prior, guide)
    settings, team = (
        Settings(batch_pairs=300 if prior is cs.Callers else 1000, **options),
        Team(torch.device("cuda", 0)),
    )
    trainer = Trainer(Record(model.cuda(), guide and guide.bind(model), settings), data, None, team)
    for _ in range(3):
        trainer.run_epoch()
    counts = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            trainer.run_epoch(lambda: counts.append(len(caught)))
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert len(counts) > 5
    assert max(np.diff(counts)) <= 1, {f"{warning.filename}:{warning.lineno}" for warning in caught}


@pytest.mark.cuda
def test_batches_on_the_device_hold_the_same_targets(data):
    def cells(device):
        batches = ListBatcher(Rows(data.matrix, device=device), pairs=500, all_zeros=True).epoch(0)
        return [torch.stack([b.row[b.pool], b.item, b.value, b.context_size]).tolist() for b in batches]

    assert cells("cuda") == cells("cpu")


@pytest.mark.cuda
@pytest.mark.parametrize(("trained_on", "loaded_on"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_fit_moves_between_devices(themed, themed_fit, tmp_path, trained_on, loaded_on):
    train, valid, test = themed
    state = torch.cuda.get_rng_state()
    options = {"preset": "paper", "dim": 8, "epochs": 6, "batch_pairs": 8000}
    fit = cs.fit(train, valid=valid, device=trained_on, out=tmp_path, **options)
    loaded = cs.load(tmp_path, device=loaded_on)
    assert (fit.model.rho.device.type, loaded.model.rho.device.type) == (trained_on, loaded_on)
    here, there = (one.evaluate(test, ranking=True) for one in (fit, loaded))
    assert there.log_likelihood == pytest.approx(here.log_likelihood, abs=2e-3)
    assert there.recall_at_10 == pytest.approx(here.recall_at_10, abs=0.02)
    assert here.log_likelihood == pytest.approx(themed_fit.evaluate(test).log_likelihood, abs=0.02)
    basket = ["0-0", "0-1", "3-2"]
    for ask in (
        lambda f: f.complete(basket, None),
        lambda f: f.explain(basket, "0-4", guide=True),
        lambda f: f.similar("0-0", None),
    ):
        assert (ask(fit) - ask(loaded)).abs().max().max() < 0.01
    assert np.allclose(fit.pairs().score, loaded.pairs().score, atol=1e-4)
    assert torch.equal(state, torch.cuda.get_rng_state())


@pytest.mark.parametrize("place", [torch.float64, pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("likelihood", [cs.Counts, cs.Amounts])
def test_the_causes_model_trains_and_answers_alike_once_moved(data, likelihood, place):
    here = cs.fit(data, cs.Causes(data.items, 4, likelihood()), epochs=1, device="cpu", progress=False)
    there, few = cs.Fit(copy.deepcopy(here.model).to(place)), data.take(data.lengths < 6)
    assert there.evaluate(few).log_likelihood == pytest.approx(here.evaluate(few).log_likelihood, abs=1e-4)
    for ask in (lambda f: f.complete([1, 2, 3], None), lambda f: f.explain({1: 2, 2: 1, 3: 3}, 0, value=2)):
        assert (ask(cs.Fit(here.model)) - ask(there)).abs().max().max() < 1e-3
    further = cs.fit(data, there.model, epochs=1, device=there.model.rho.device, progress=False)
    assert further.history.objective[1] > here.history.objective[1]


@pytest.mark.cuda
@pytest.mark.parametrize("preset", ["paper", "recommended"])
def test_a_run_resumes_and_warm_starts_on_the_device(themed, preset, tmp_path):
    options = {"valid": themed[1], "preset": preset, "dim": 8, "device": "cuda", "baseline": "learned"}
    cs.fit(themed[0], epochs=1, out=tmp_path, **options)
    resumed = cs.fit(themed[0], epochs=3, out=tmp_path, resume=True, **options)
    unbroken = cs.fit(themed[0], epochs=3, **options)
    assert np.allclose(resumed.history.validation, unbroken.history.validation, atol=2e-3)
    for start in (tmp_path, resumed, cs.load(tmp_path, device="cpu")):
        further = cs.fit(themed[0], valid=themed[1], warm_start=start, epochs=1, device="cuda")
        assert further.history.validation[1] > unbroken.history.validation[2]


@pytest.mark.cuda
@pytest.mark.parametrize("preset", ["paper", "recommended"])
def test_a_loop_by_hand_goes_on_from_a_fit_with_batches_that_name_no_device(themed, preset):
    fit = cs.fit(themed[0], preset=preset, dim=8, epochs=1, device="cuda", progress=False)
    for loss in (cs.ELBO(), TraceGraph_ELBO(max_plate_nesting=1)):
        svi, before = SVI(fit.model, fit.guide, Adam({"lr": 0.01}), loss), fit.model.rho.detach().clone()
        assert np.isfinite([svi.step(batch) for batch in themed[0].batches(0)]).all()
        assert fit.model.rho.is_cuda and not fit.model.rho.equal(before)
