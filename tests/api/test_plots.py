import io

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import csefe_pyro as cs
from tests.simulate import random_rows, scrambled

DATA = random_rows([2, 3, 5, 8], items=10)
ARGUMENTS = {"training": (), "item_map": (), "explanation": ([0, 1, 2], 3)}


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module")
def fit():
    return cs.Fit(scrambled(cs.CSEFE(DATA.items, 3), 0.8), cs.ExactGuide())


@pytest.mark.parametrize("name", cs.plots.__all__)
def test_a_plot_draws_on_the_axes_given_or_on_new_ones(fit, ax, name):
    plot, arguments, figures = getattr(cs.plots, name), ARGUMENTS.get(name, (DATA,)), pyplot.get_fignums()
    assert plot(fit, *arguments, ax=ax) is ax
    with pytest.raises(cs.InputError, match="takes a Fit"):
        plot(fit.model, *arguments)
    assert pyplot.get_fignums() == figures
    new = plot(fit, *arguments)
    pyplot.close(new.figure)
    assert new.get_title("left") == ax.get_title("left") != ""


def test_training_shows_the_history_and_the_epoch_kept(themed_fit, ax):
    objective, validation, kept = cs.plots.training(themed_fit, ax=ax).lines
    assert np.array_equal(objective.get_ydata(), themed_fit.history.objective)
    assert np.array_equal(validation.get_ydata(), themed_fit.history.validation)
    assert kept.get_xdata() == [themed_fit.summary().best_epoch]


def test_explanation_shows_the_answer_for_one_basket(fit, ax):
    prior, posterior = cs.plots.explanation(fit, [0, 1, 2], 3, value=2, ax=ax).lines
    answer = fit.explain([0, 1, 2], 3, value=2)
    assert [label.get_text() for label in ax.get_yticklabels()] == list(map(str, answer.index))
    assert (list(prior.get_xdata()), list(posterior.get_xdata())) == (list(answer.prior), list(answer.probability))
    with pytest.raises(cs.InputError, match="one basket"):
        cs.plots.explanation(fit, [[0, 1], [1, 2]], 3)


def test_an_exact_guide_lies_on_the_diagonal_and_a_dead_one_is_flat(fit):
    for guide, slope in [(cs.ExactGuide(), 1), (cs.TiltedGuide(), 0)]:
        ax = cs.plots.guide_vs_exact(cs.Fit(fit.model, guide), DATA, ax=Figure().subplots())
        x, y = np.concatenate([points.get_offsets() for points in ax.collections]).T
        assert x.std() > 0.03
        assert np.allclose(y, slope * x, atol=1e-4)


def test_the_plots_show_the_figures_of_the_diagnosis(fit):
    diagnosis, axes = fit.diagnose(DATA), Figure().subplots(3)
    ratios = cs.plots.calibration(fit, DATA, ax=axes[0]).containers[0].lines[0].get_ydata()
    assert np.allclose(np.array(ratios, float), diagnosis.calibration.ratio, equal_nan=True)
    bars = cs.plots.rootogram(fit, DATA, ax=axes[1]).patches
    assert sum(bar.get_height() ** 2 for bar in bars) == pytest.approx(DATA.matrix.nnz)
    assert np.allclose([bar.get_y() + bar.get_height() for bar in bars], axes[1].lines[0].get_ydata())
    x, y = cs.plots.selection_size(fit, DATA, ax=axes[2]).collections[0].get_offsets().T
    assert np.allclose(x + y, diagnosis.targets.query("value > 0").posterior_size)


def test_with_no_short_context_the_plot_says_so(ax):
    data = random_rows([15], items=16)
    cs.plots.guide_vs_exact(cs.Fit(cs.CSEFE(data.items, 2)), data, ax=ax)
    assert "short enough" in ax.texts[0].get_text()


def test_the_map_keeps_themes_together_and_its_labels_apart(themed_fit, ax):
    cs.plots.item_map(themed_fit, ax=ax)
    points = np.array([text.xy for text in ax.texts])
    themes = np.array([text.get_text()[0] for text in ax.texts])
    distances = np.linalg.norm(points[:, None] - points, axis=-1)
    same = (themes[:, None] == themes) & (distances > 0)
    assert distances[same].mean() < 0.6 * distances[themes[:, None] != themes].mean()
    boxes = [text.get_window_extent() for text in ax.texts]
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_labels_are_never_read_as_mathematics():
    labels = [r"$\nonsense$", "$5 or $6", "a_b^{"]
    fit, figure = cs.Fit(scrambled(cs.CSEFE([*labels, "x"], 1))), Figure()
    fit.names = {"x": r"$\also{$"}
    first, second = figure.subplots(2)
    cs.plots.explanation(fit, labels, "x", ax=first)
    cs.plots.item_map(fit, ax=second)
    figure.savefig(io.BytesIO())
    assert first.get_title("left") == r"What explains $\also{$"
    assert {label.get_text() for label in first.get_yticklabels()} == set(labels)
