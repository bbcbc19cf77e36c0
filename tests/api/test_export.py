import csv
import itertools
import json

import numpy as np
import pytest
from scipy import stats

import csefe_pyro as cs
from tests.analysis.fits import trained
from tests.simulate import random_rows, scrambled


def fit_of(labels):
    return cs.Fit(scrambled(cs.CSEFE(labels, 3)))


def test_the_test_figure_follows_from_the_export_and_the_formulas(tmp_path):
    data = random_rows([1, 2, 3, 4, 5, 6] * 3, items=8)
    fit = cs.fit(data, preset="paper", likelihood="binomial", beta=3, dim=3, epochs=1, progress=False)
    scrambled(fit.model).prior.pi_logit.data.fill_(0.4)
    fit.export(tmp_path / "run.npz")
    saved = np.load(tmp_path / "run.npz")
    assert (saved["likelihood"], saved["trials"], saved["zero_weight"]) == ("binomial", 3, 0.1)
    assert json.loads(saved["parts"].item())["guide"]["settings"]["bins"] == 40
    assert {f"guide.{name}" for name in fit.guide.part.state_dict()} <= set(saved)
    totals, weights = np.zeros(len(data)), np.zeros(len(data))
    for at, row in enumerate(data.matrix.toarray()[:, saved["items"].astype(int)]):
        for item, value in enumerate(row):
            context = [other for other in np.flatnonzero(row) if other != item]
            if context:
                bits = np.array(list(itertools.product([0, 1], repeat=len(context)))[1:])
                p, size = saved["pi"] * min(1, saved["beta"] / len(context)), bits.sum(1)
                prior = p**size * (1 - p) ** (len(context) - size) / (1 - (1 - p) ** len(context))
                eta = (
                    saved["intercept"][item]
                    + bits @ (row[context] * (saved["alpha"][context] @ saved["rho"][item])) / size
                )
                weight = 1 if value else 0.1
                totals[at] += weight * np.log(prior @ stats.binom.pmf(value, 3, 1 / (1 + np.exp(-eta))))
                weights[at] += weight
    mean, figures = totals.sum() / weights.sum(), fit.evaluate(data)
    assert figures.log_likelihood == pytest.approx(mean, abs=0.003)
    assert figures.standard_error == pytest.approx(
        np.std(totals - mean * weights, ddof=1) * 18**0.5 / weights.sum(), rel=0.02
    )
    assert figures.targets_without_context == 3


def test_labels_stay_text_in_a_spreadsheet(tmp_path):
    fit = fit_of(["=SUM(A1)", "+1", "-x", "@a", "\t=1", "'q", 'a,"b"'])
    fit.names = {"-x": "=cmd()"}
    fit.export(tmp_path / "run.csv")
    with (tmp_path / "run.csv").open(newline="") as file:
        lines = list(csv.DictReader(file))
    assert [line["item"] for line in lines] == ["'=SUM(A1)", "'+1", "'-x", "'@a", "'\t=1", "''q", 'a,"b"']
    assert lines[2]["name"] == "'=cmd()"
    assert np.allclose([float(line["alpha_2"]) for line in lines], fit.vectors("alpha")[2])


def test_gensim_loads_the_word2vec_text(tmp_path):
    from gensim.models import KeyedVectors

    fit = fit_of(["CAT FOOD", "thé  vert", 7])
    fit.export(tmp_path / "run.txt", by="alpha")
    loaded = KeyedVectors.load_word2vec_format(tmp_path / "run.txt")
    assert [key.replace("_", " ") for key in loaded.index_to_key] == ["CAT FOOD", "thé  vert", "7"]
    assert np.array_equal(loaded.vectors, fit.vectors("alpha"))


def test_an_export_that_would_lose_something_is_refused(tmp_path):
    fit, path = fit_of(["a b", "a_b"]), tmp_path / "run.txt"
    with pytest.raises(cs.InputError, match="`space=`"):
        fit.export(path)
    assert not path.exists()
    fit.export(path, space="+")
    with pytest.raises(cs.InputError, match="`overwrite=True`"):
        fit.export(path, space="~")
    assert "a+b" in path.read_text()


def test_the_default_vectors_are_the_profile_under_causes_and_rho_under_pooled(tmp_path):
    fit, pooled = trained("recommended"), trained("pooled")
    assert fit.vectors().equals(fit.vectors("profile")) and not fit.vectors().equals(fit.vectors("rho"))
    assert fit.similar("0-0").equals(fit.similar("0-0", by="profile"))
    assert pooled.vectors().equals(pooled.vectors("rho"))
    with pytest.raises(cs.InputError, match="rho or alpha, not 'profile'"):
        pooled.vectors("profile")
    for name, by in [("run.npz", None), ("plain.csv", None), ("more.csv", "profile")]:
        fit.export(tmp_path / name, by=by)
    assert np.array_equal(np.load(tmp_path / "run.npz")["profile"], fit.vectors())
    assert ["profile_0" in (tmp_path / name).read_text() for name in ("plain.csv", "more.csv")] == [False, True]
