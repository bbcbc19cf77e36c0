import io

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import csefe_pyro as cs
from tests.shop import QUICK, read, sales
from tests.simulate import random_rows, scrambled

DATA = random_rows([2, 3, 5, 8], items=10)
ARGUMENTS = {"training": (), "item_map": (), "links": (), "callers": (), "explanation": ([0, 1, 2], 3)}


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module")
def fit():
    return cs.Fit(scrambled(cs.CSEFE(DATA.items, 3), 0.8), cs.ExactGuide())


# The two that need features are drawn in test_prices.py and test_predictions.py.
@pytest.mark.parametrize("name", [name for name in cs.plots.__all__ if name not in ("demand", "response")])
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
    validation, kept = cs.plots.training(themed_fit, ax=ax).lines
    (objective,) = ax.figure.axes[-1].lines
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


def test_the_map_takes_the_users_labels_and_colours(fit):
    first, second = Figure().subplots(2)
    kinds = {0: "$\\a$", 1: "$\\a$", 2: "b", "unknown": "b"}
    cs.plots.item_map(fit, labels={item: f"no. {item}" for item in range(10)}, colours=kinds, ax=first)
    points = {text.get_text(): text.xy for text in first.texts if text.get_text()}
    assert list(points) == [f"no. {item}" for item in range(10)]
    assert [text.get_text() for text in first.get_legend().get_texts()] == ["$\\a$", "b"]
    assert np.allclose(first.collections[2].get_offsets(), [points["no. 2"]])
    cs.plots.item_map(fit, labels=[7], colours={7: 0.5, 3: 2.0}, ax=second)
    shaded = second.collections[1]
    assert np.allclose(shaded.get_offsets()[shaded.get_array() == 0.5], [second.texts[0].xy])
    first.figure.savefig(io.BytesIO())
    with pytest.raises(cs.InputError, match="keyed by the model's items"):
        cs.plots.item_map(fit, colours={"unknown": 1}, ax=first)


@pytest.mark.parametrize("model", [cs.CSEFE, cs.Causes])
def test_the_heat_map_and_the_network_show_what_callers_gives(model):
    fit, (first, second) = cs.Fit(scrambled(model(DATA.items, 3))), Figure().subplots(2)
    scores = fit.callers(top=None).score
    cells = cs.plots.links(fit, [8, 1, 5, 3], ax=first).images[0].get_array()
    order = [int(label.get_text()) for label in first.get_yticklabels()]
    assert sorted(order) == [1, 3, 5, 8]
    expected = fit.associations(order)
    assert expected.loc[8, 1] == pytest.approx((scores[8, 1] + scores[1, 8]) / 2, abs=1e-5)
    assert np.allclose(cells.filled(np.nan), expected, atol=1e-5, equal_nan=True)

    cs.plots.callers(fit, [4, 2], top=2, ax=second)
    labels, places = zip(*((int(text.get_text()), text.get_position()) for text in second.texts), strict=True)
    ends = [arrow._path_original.vertices[[-1, 0]] for arrow in second.patches]
    drawn = {tuple(labels[at] for at in (pair @ np.array(places).T).argmax(1)) for pair in ends}
    assert drawn == set(fit.callers([4, 2], 2).index)


def test_a_users_text_is_never_taken_for_mathematics(tmp_path):
    odd, lines = "$ off (% of $)", sales()
    lines = lines.assign(product=odd + lines["product"].astype(str), **{odd: lines["order"] % 9})
    data = read(lines.assign(**{f"{odd}!": odd + (lines["order"] % 2).astype(str)}), feature=[odd, f"{odd}!"])
    fit, (first, second, *_) = cs.fit(data, **QUICK), data.items
    fit.report(data, tmp_path / "page.html", targets=20, draws=50)
    assert f"What {odd} does" in (tmp_path / "page.html").read_text(encoding="utf-8")
    for axes in [
        cs.plots.response(fit, first, f"{odd}!"),
        cs.plots.explanation(fit, [second], first),
        cs.plots.callers(fit),
        cs.plots.item_map(fit, colours=pd.Series(odd, data.items, name=odd)),
    ]:
        axes.figure.draw_without_rendering()
