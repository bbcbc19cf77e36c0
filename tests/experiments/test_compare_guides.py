import json
from dataclasses import replace
from functools import partial
from itertools import combinations

import pytest
import torch
from click.testing import CliRunner

import csefe_pyro as cs
from experiments import compare_guides
from experiments.compare_guides import averages, best_mean_field_kl, enumerate_cases, guide_kl, main, table
from tests.simulate import random_rows, scrambled

DATA = random_rows([1, 2, 3, 3, 4], items=8)


@pytest.fixture
def model():
    return scrambled(cs.CSEFE(DATA.items, 3)).requires_grad_(False)


def test_the_quick_comparison_scores_every_guide(tmp_path, monkeypatch):
    monkeypatch.setattr(compare_guides, "QUICK", replace(compare_guides.QUICK, rows=600, mean_field_steps=2))
    result = CliRunner().invoke(main, ["--quick", "--out", str(tmp_path / "guides.json")])
    assert result.exit_code == 0, result.output
    saved = json.loads((tmp_path / "guides.json").read_text())
    assert 0 < saved["model"]["pi"] < 1
    assert "torch" in saved["versions"]
    trained = table(saved).loc[list(compare_guides.GUIDES)]
    assert (trained[["kl", "kl_nonzero", "removed", "gradient_variance", "cpu_seconds"]] > 0).all(axis=None)


def test_files_are_read_and_must_come_in_pairs(tmp_path, monkeypatch):
    monkeypatch.setattr(compare_guides, "GUIDES", {"tilted": cs.TiltedGuide})
    file = str(tmp_path / "rows.csv")
    random_rows([2, 3, 5, 13], items=14).to_frame().to_csv(file, index=False)
    assert "in 3 rows" in CliRunner().invoke(main, ["--quick", "--train", file, "--test", file]).output
    assert "go together" in CliRunner().invoke(main, ["--train", file]).output


def test_the_divergence_matches_a_sum_written_out(model):
    cases = enumerate_cases(model, DATA)
    total = weight = 0.0
    for case in cases:
        batch = case.evidence.batch
        for target in range(len(batch)):
            items = batch.context_items[target, batch.mask[target]]
            scores = model.alpha[items] @ model.rho[batch.item[target]]
            scores *= batch.pool_values[batch.pool[target], batch.mask[target]]
            p = model.prior.pi * min(1, 5 / len(items))
            subsets = [list(s) for size in range(len(items)) for s in combinations(range(len(items)), size + 1)]
            prior = torch.tensor([p ** len(s) * (1 - p) ** (len(items) - len(s)) for s in subsets])
            prior /= prior.sum()
            predictor = model.intercept[batch.item[target]] + torch.stack([scores[s].mean() for s in subsets])
            log_likelihood = torch.distributions.Poisson(predictor.exp().log1p()).log_prob(batch.value[target])
            total += batch.weight[target] * ((prior @ log_likelihood.exp()).log() - prior @ log_likelihood)
            weight += batch.weight[target]
    assert float(weight) == pytest.approx(12 + 0.1 * (5 * 8 - 13))
    assert averages(cases, partial(guide_kl, cs.PriorGuide()))["kl"] == pytest.approx(float(total / weight), rel=1e-3)
    assert averages(cases, partial(guide_kl, cs.ExactGuide()))["kl"] == pytest.approx(0, abs=1e-6)


def test_free_logits_are_a_floor_for_mean_field_guides(model):
    for case in enumerate_cases(model, DATA):
        floor = best_mean_field_kl(100, case)
        assert (floor > -1e-5).all()
        for guide in (cs.PriorGuide(), scrambled(cs.TiltedGuide(), 0.1)):
            assert (floor < guide_kl(guide, case) + 1e-4).all()


def test_training_a_guide_leaves_the_model_as_it_was(model):
    before, guide = {name: each.clone() for name, each in model.state_dict().items()}, cs.TiltedGuide()
    compare_guides.train_guide(guide, model, DATA, compare_guides.QUICK, seed=0)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert guide.network[-1].weight.any()
