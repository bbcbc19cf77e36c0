"""Draws how items stand to each other: a map of their vectors, a heat map of their associations, and a network."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.patches import FancyArrowPatch
from matplotlib.path import Path
from matplotlib.transforms import Bbox
from pandas.api.types import is_float_dtype

from csefe_pyro.analysis.answers.themes import tree
from csefe_pyro.reporting.charts import BLUE, GREY, frame, plain

_CATEGORIES = [colormaps["tab10"](at) for at in range(10) if at != 7]  # Its grey is kept for the rest.
_WHOLE_LABEL = 36


def item_map(
    ax: Axes, vectors: np.ndarray, by: str, labels: Mapping[int, str], insist: bool, colours: pd.Series | None
) -> Axes:
    """The directions of (items, dim) vectors on two principal axes, with ``labels`` by place.

    A label that would cover an earlier one is left out. With ``insist`` it is moved instead.
    """
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-30)
    units = np.pad(units - units.mean(0), [(0, 0), (0, 1)])
    variances, axes = np.linalg.eigh(units.T @ units)
    points, shares = units @ axes[:, :-3:-1], variances[:-3:-1].clip(0) / max(variances.sum(), 1e-30)
    names = [f"principal axis {axis + 1} ({share:.0%} of the variance)" for axis, share in enumerate(shares)]
    frame(ax, f"Items by the direction of {by}", *names)
    ax.set(xticks=[], yticks=[])
    ax.scatter(points[:, 0], points[:, 1], s=9, color=GREY, alpha=0.45, linewidths=0, rasterized=len(points) > 500)
    if colours is not None:
        _colour(ax, points[colours.notna()], colours.dropna())
        ax.figure.figure.draw_without_rendering()  # The legend takes its room before the labels are fitted.
    ax.autoscale_view()
    taken: list[Bbox] = []
    named = [place for place, label in labels.items() if _name(ax, points[place], label, taken, insist)]
    style = {"color": BLUE, "linewidths": 0} if colours is None else {"facecolors": "none", "edgecolors": "black"}
    ax.scatter(points[named, 0], points[named, 1], s=14, **{"linewidths": 0.6} | style)
    return ax


def links(ax: Axes, scores: np.ndarray, labels: Sequence[str]) -> Axes:
    """From (items, items) associations. The items are clustered, so that those which attract are side by side."""
    order = _side_by_side(scores)
    shown = np.ma.masked_invalid(scores[np.ix_(order, order)])
    frame(ax, "Associations between items", "", "")
    reach = max(np.abs(shown.filled(0)).max(), 1e-9)
    picture = ax.imshow(shown, cmap=colormaps["RdBu_r"].with_extremes(bad=GREY), vmin=-reach, vmax=reach)
    texts, size = [plain(labels[at], _WHOLE_LABEL) for at in order], min(8, 280 / len(order))
    ax.set_xticks(range(len(order)), texts, parse_math=False, fontsize=size, rotation=90)
    ax.set_yticks(range(len(order)), texts, parse_math=False, fontsize=size)
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    ax.figure.colorbar(picture, ax=ax, label="association: red attracts, and blue repels", shrink=0.7)
    return ax


def callers(ax: Axes, arrows: pd.DataFrame, scores: np.ndarray, labels: Sequence[str]) -> Axes:
    """Items on a circle, with an arrow from each ``item`` to its ``query`` that is darker for a higher ``score``."""
    angles = 2 * np.pi * _side_by_side(scores).argsort() / len(labels)
    points = np.stack([np.cos(angles), np.sin(angles)], 1)
    shades = ScalarMappable(Normalize(), ListedColormap(colormaps["Blues"](np.linspace(0.35, 1, 64))))
    shades.set_array(arrows["score"].to_numpy())
    shades.autoscale_None()
    for caller, target, score in arrows.sort_values("score")[["item", "query", "score"]].itertuples(index=False):
        start, end = points[caller], points[target]
        # An arrow and its opposite bend by different amounts, so that both are seen.
        bend = (start + end) / 2 * (0.55 if caller < target else 0.3)
        path = Path([start, bend, end * 0.97], [Path.MOVETO, Path.CURVE3, Path.CURVE3])
        ax.add_patch(FancyArrowPatch(path=path, arrowstyle="-|>", mutation_scale=11, color=shades.to_rgba(score)))
    is_target = np.isin(np.arange(len(labels)), arrows["query"])
    ax.scatter(points[:, 0], points[:, 1], s=30, c=np.where(is_target, "black", GREY), zorder=3)
    for label, point, degrees, bold in zip(labels, points, np.degrees(angles), is_target, strict=True):
        left = point[0] < 0
        text = ax.text(
            point[0] * 1.05,
            point[1] * 1.05,
            plain(label, _WHOLE_LABEL),
            rotation=degrees + 180 * left,
            parse_math=False,
        )
        text.set(rotation_mode="anchor", ha="right" if left else "left", va="center")
        text.set(fontsize=min(7.5, 600 / len(labels)), weight="bold" if bold else "normal")
    frame(ax, "The callers of the items in bold", "", "")
    ax.set(xlim=(-2.45, 2.45), ylim=(-2.45, 2.45), aspect="equal")
    ax.set_axis_off()
    ax.figure.colorbar(shades, ax=ax, label="association", location="bottom", shrink=0.35, pad=0)
    return ax


def _colour(ax: Axes, points: np.ndarray, colours: pd.Series) -> None:
    title = None if colours.name is None else plain(colours.name)
    if is_float_dtype(colours):
        drawn = ax.scatter(points[:, 0], points[:, 1], s=14, c=colours.to_numpy(float), linewidths=0)
        ax.figure.colorbar(drawn, ax=ax, shrink=0.7).set_label(title or "", parse_math=False)
        return
    kinds = colours.value_counts().index[: len(_CATEGORIES)]
    marks = [
        ax.scatter(points[colours == kind, 0], points[colours == kind, 1], s=14, color=colour, linewidths=0)
        for kind, colour in zip(kinds, _CATEGORIES, strict=False)
    ]
    names = [plain(kind) for kind in kinds]
    if colours.nunique() > len(kinds):
        marks, names = [*marks, ax.scatter([], [], s=9, color=GREY)], [*names, "the rest"]
    legend = ax.legend(marks, names, title=title, frameon=False, loc="upper left", bbox_to_anchor=(1, 1), markerscale=2)
    for text in [legend.get_title(), *legend.get_texts()]:
        text.set_parse_math(False)


def _name(ax: Axes, point: np.ndarray, label: str, taken: list[Bbox], insist: bool) -> bool:
    """Writes a label beside its point, clear of the boxes ``taken``, and says whether it did."""
    step, align = (4, "left") if point[0] < np.mean(ax.get_xlim()) else (-4, "right")
    text = ax.annotate(plain(label), (point[0], point[1]), (step, 0), textcoords="offset points", fontsize=7.5)
    text.set(ha=align, va="center", parse_math=False, in_layout=False)
    for rise in (0, 13, -13, 26, -26, 39, -39, 52, -52) if insist else (0,):
        text.xyann = (step * (3 if rise else 1), rise)
        box = text.get_window_extent().padded(ax.figure.dpi / 72 * 2.5)
        if clear := not box.count_overlaps(taken):
            break
    if not (clear or insist):
        text.remove()
        return False
    if insist:
        text.set_bbox({"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1})
    if rise:
        line = {"arrowstyle": "-", "linewidth": 0.5, "shrinkA": 0, "shrinkB": 2}
        ax.annotate("", text.xy, text.xyann, textcoords="offset points", arrowprops=line)
    taken.append(box)
    return True


def _side_by_side(scores: np.ndarray) -> np.ndarray:
    """An order of the items in which those with high (items, items) scores for each other are neighbours."""
    from scipy.cluster.hierarchy import leaves_list

    if len(scores) < 3:
        return np.arange(len(scores))
    return leaves_list(tree(scores)[0])
