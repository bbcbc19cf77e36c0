"""What the report leads with. Each function of ``SECTIONS`` words one kind of finding, or has none to give."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from csefe_pyro.analysis.answers import neighbours, pairs, prediction, themes
from csefe_pyro.analysis.answers.association import Association
from csefe_pyro.analysis.answers.cuts import Cut
from csefe_pyro.analysis.answers.effects import Changes
from csefe_pyro.analysis.answers.substitutes import Substitutes
from csefe_pyro.api import measures, predictions
from csefe_pyro.data.dataset import Dataset, with_facts
from csefe_pyro.data.facts import Past
from csefe_pyro.data.sketch import share_seen
from csefe_pyro.inference.record import Record
from csefe_pyro.model.terms.features import RowFeatures
from csefe_pyro.phrases import counted
from csefe_pyro.reporting import charts, figures
from csefe_pyro.reporting.page import Picture, Section

_LINES, _IN_HEAT_MAP, _NAMED_IN_THEME, _MOST_FEATURES = 10, 24, 6, 8
_FDR = 0.05
# A pair, or a category of a feature, is shown only if it stands for so many rows.
_FEWEST_ROWS, _LEAST_SHARE = 5, 0.02
_SCORED_NONZEROS = 20_000
_MOSTLY_SEEN = 0.2
_LEVEL, _LEAST_EFFECT = 0.9, 0.1
_MEANINGS = {
    "price": "At an elasticity of -2, a rise of 1% means that 2% fewer rows hold the item.",
    "number": "The effect is the change in the log of the item's chance for one unit: +0.7 doubles it.",
    "category": "The effect is the change in the log of the item's chance from its commonest level: +0.7 doubles it.",
}


@dataclass(frozen=True)
class Subject:
    """A run, and the rows that it is checked on. Those are on its items, and their ``lengths`` count any others."""

    record: Record
    data: Dataset
    lengths: np.ndarray

    @cached_property
    def common(self) -> np.ndarray:
        """The rising positions of the items that findings are about."""
        return np.sort(self.record.commonest_first()[: pairs.EXAMINED])

    @property
    def scope(self) -> str:
        """Those items, in words."""
        return f"the {len(self.common):,} {'commonest ' * (len(self.common) < len(self.record.model.items))}items"

    def with_support(self, lines: pd.DataFrame) -> pd.DataFrame:
        """Pairs of an ``item`` and an ``other``, with the training rows that hold both."""
        support = self.record.counted("A finding").of_pairs(lines["item"].to_numpy(), lines["other"].to_numpy())
        return lines.assign(support=support)

    def titles(self, items: Iterable[int]) -> list[str]:
        """What to call the items at some positions."""
        return figures.titles(self.record, np.fromiter(items, int))


def sections(subject: Subject) -> list[Section]:
    """All the findings, in the page's order."""
    return [section for find in SECTIONS for section in find(subject)]


def _pairs(subject: Subject) -> Iterator[Section]:
    record = subject.record
    if record.support is None or len(subject.common) < 2:
        return
    found = pd.DataFrame(pairs.real_pairs(record, subject.common, _FDR, Cut()))
    found = subject.with_support(found[found["marginal_q_value"] <= _FDR]).sort_values("effect", kind="stable")
    attract = found[(found["effect"] > 0) & (found["support"].fillna(0) >= _FEWEST_ROWS)][::-1]
    repel = found[found["effect"] < 0]
    for title, lines, how in [("What goes together", attract, "more"), ("What avoids what", repel, "less")]:
        shown = lines.head(_LINES)
        table = {
            "Item": subject.titles(shown["item"]),
            "Other item": subject.titles(shown["other"]),
            "Rows with both": shown["support"].array,
            "Rows by chance": shown["expected"].to_numpy(),
            "Association": shown["effect"].map("{:+.1f}".format).to_numpy(),
            "Direct": np.where(shown["real"], "yes", "not proven"),
        }
        lead = (
            f"Among {subject.scope}, {counted(len(lines), 'pair') if len(lines) else 'no pair'} "
            f"came together {how} often than chance can explain."
        )
        note = (
            "The association is how much each item, on its own, changes the log rate of the other: +0.7 doubles it, "
            "and -0.7 halves it. It is direct if third items cannot explain it either. "
            f"Up to {_FDR:.0%} of such pairs may be flukes. The rows are training rows."
        )
        yield Section(title, lead + " These are the strongest." * (len(lines) > _LINES), pd.DataFrame(table), note)


def _substitutes(subject: Subject) -> Iterator[Section]:
    record, support = subject.record, subject.record.support
    if support is None:
        return
    candidates = Substitutes(record)
    groups = neighbours.in_groups(record.ensemble(), subject.common, Cut())
    lines = pd.concat(pd.DataFrame(candidates.of(group, Cut(1))) for group in groups)
    # The page names only the pairs that fall short of what their company predicts by two standard errors.
    lines = subject.with_support(lines).sort_values("score", ascending=False, kind="stable")
    lines = lines[lines["support"].fillna(0) < lines["expected"] - 2 * np.sqrt(lines["expected"])]
    lines = lines[~pd.DataFrame(np.sort(lines[["item", "other"]])).duplicated().to_numpy()].head(_LINES)
    table = {
        "Item": subject.titles(lines["item"]),
        "In its place": subject.titles(lines["other"]),
        "Evidence": np.where(lines["clear"], "clear", "suggestive"),
        "Rows with both": lines["support"].array,
        "Rows expected": lines["expected"].to_numpy(),
    } | ({"Owners of both": lines["owners"].to_numpy()} if support.owners else {})
    lead = "These items keep the same company, and yet are in the same row less often than that company predicts."
    note = (
        "The evidence is clear where the shortfall is beyond doubt. Items that belong to different times or places "
        "fall short too."
    )
    yield Section("Substitutes", lead if len(lines) else "The rows show no substitutes.", pd.DataFrame(table), note)


def _themes(subject: Subject) -> Iterator[Section]:
    record, data = subject.record, subject.data
    items = record.commonest_first()[: pairs.EXAMINED]
    groups = [items[each] for each in themes.clusters(Association.of(record).matrix(items).double().cpu().numpy())]
    groups = [group for group in groups if themes.hold_together(data.matrix, group)]
    rows = np.array([((data.matrix[:, group] > 0).sum(1) > 1).sum() for group in groups], int)
    order = np.argsort(-rows, kind="stable")[:_LINES]
    table = {
        "Commonest items": [" \N{MIDDLE DOT} ".join(subject.titles(groups[at][:_NAMED_IN_THEME])) for at in order],
        "Items": [len(groups[at]) for at in order],
        "Rows with two or more": [f"{rows[at]:,} ({rows[at] / len(data):.0%})" for at in order],
    }
    lead = f"Among {subject.scope}, the members of {counted(len(groups), 'group')} attract each other."
    caption = "The commonest items, with those that attract each other side by side."
    heat_map = Picture(partial(figures.links, record=record, items=items[:_IN_HEAT_MAP]), caption, wide=True)
    note = "The rows are those that the fit was checked on, and a group is listed only if they bear it out."
    yield Section("Themes", lead if groups else "No theme stands out.", pd.DataFrame(table), note, [heat_map])


def _features(subject: Subject) -> Iterator[Section]:
    record, items = subject.record, subject.common
    terms = [term for term in record.model.terms if isinstance(term, RowFeatures)]
    shares = {scale.column: (scale, share) for term in terms for scale, share in term.shares_by_scale().items()}
    for column, (scale, share) in list(shares.items())[:_MOST_FEATURES]:
        values, rows = predictions.across(record, column, None)
        asked = np.flatnonzero(share >= _LEAST_SHARE) if scale.kind == "category" else np.arange(len(values))
        if len(asked) < 2:
            continue
        values = values[asked]
        chances = prediction.chances(record.ensemble().centre, record.model.rows(rows), asked, Cut(None, items))
        # On this scale a change is as sure for a rare item as for a common one.
        top = np.argsort(-np.ptp(np.sqrt(chances), axis=0), kind="stable")[:_LINES]
        labels = values.strftime("%B %Y") if scale.of_time else values
        table = {"Item": subject.titles(items[top])}
        for word, at in [("Highest", chances[:, top].argmax(0)), ("Lowest", chances[:, top].argmin(0))]:
            table |= {f"{word} at": list(labels[at]), f"{word} chance": [f"{each:.1%}" for each in chances[at, top]]}
        table |= {"Training rows": list(record.support.items[items[top]])} if record.support else {}
        curves = [
            Picture(partial(charts.response, table=pd.DataFrame({"probability": chances[:, at]}, values), item=title))
            for at, title in zip(top[:2], table["Item"], strict=False)
            if scale.kind != "category"
        ]
        title = "What the season does" if scale.of_time else f"What {column} does"
        lead = f"These items depend most on {'the date' if scale.of_time else column}."
        note = "Each chance is that a row holds the item, with any other features at their average."
        yield Section(title, lead, pd.DataFrame(table), note, curves)


def _cells(subject: Subject) -> Iterator[Section]:
    record = subject.record
    cut = Cut(None, level=_LEVEL if record.has_intervals else None)
    for column, changes in list(Changes.of(record.ensemble()).items())[:_MOST_FEATURES]:
        moved, is_price = changes.column.moved, changes.column.scale.kind == "price"
        order, title = record.commonest_first(), f"What {column} does"
        if not len(items := order[moved[order]][: pairs.EXAMINED]):
            yield Section(title, f"No item's {column} ever moved, so its effect is unknown.", pd.DataFrame())
            continue
        lines = pd.DataFrame(changes.effects(items, cut))
        own, cross = lines[lines["item"] == lines["other"]], lines[lines["item"] != lines["other"]]
        cross = cross[(cross["effect"].abs() >= _LEAST_EFFECT) & (cross.get("low", 1) * cross.get("high", 1) > 0)]
        shown = pd.concat([own.head(_LINES), cross.loc[cross["effect"].abs().nlargest(_LINES // 2).index]])
        table: dict[str, Any] = {"Item": subject.titles(shown["item"])}
        table |= {"Changed to": list(shown["value"])} if "value" in shown else {}
        table["Effect on"] = np.where(shown["item"] == shown["other"], "itself", subject.titles(shown["other"]))
        heads = {"effect": "Elasticity" if is_price else "Effect", "low": "From", "high": "To"}
        table |= {head: shown[name].map("{:+.2f}".format).to_numpy() for name, head in heads.items() if name in shown}
        lead = (
            f"The median effect of an item's {column} on that item is {own['effect'].median():+.2f}. These are the "
            "commonest items, and then any strong effects on others."
        )
        if still := int((~moved).sum()):
            lead += f" It never moved for {counted(still, 'item')}, whose effect is unknown."
        note = (
            f"{_MEANINGS[changes.column.scale.kind]} That is what a change would do only if {column} was set without "
            "regard to any demand that the model was not told of."
        )
        note += f" From and To hold {_LEVEL:.0%} of the posterior." * ("low" in shown)
        curves = [
            Picture(partial(figures.demand, record=record, changes=changes, item=item, cut=cut))
            for item in items[: 2 * is_price]
        ]
        yield Section(title, lead, pd.DataFrame(table), note, curves)


def _baselines(subject: Subject) -> Iterator[Section]:
    record, data = subject.record, subject.data
    usable = np.random.default_rng(0).permutation(np.flatnonzero(data.lengths > 1))
    if not len(usable):
        return
    chosen = np.sort(usable[: np.searchsorted(data.lengths[usable].cumsum(), _SCORED_NONZEROS) + 1])
    sample = data.take(chosen)
    if (own := Past.of(data)) is not None:
        sample = with_facts(sample, replace(sample.facts, past=(*data.facts.past, own)))
    with warnings.catch_warnings(action="ignore"):  # Of peers that are left out, which the table shows.
        found = measures.of_hidden_items(record, sample, subject.lengths[chosen], [10], with_peers=True)
    methods = {"": "This model", "ease_": "EASE, a strong linear method", "popularity_": "The commonest items"}
    scored = [peer for peer in methods if f"{peer}recall_at_10" in found]
    table = {
        "Method": [methods[peer] for peer in scored],
        "In the top ten": [f"{found[f'{peer}recall_at_10']:.1%}" for peer in scored],
        "Standard error": [f"{found[f'{peer}recall_standard_error']:.1%}".replace("nan%", "-") for peer in scored],
    }
    lead = (
        f"With each item of {counted(len(sample), 'row')} hidden in turn, the model had it among its first ten "
        f"guesses {found['recall_at_10']:.0%} of the time."
    )
    if record.sketch is not None and (share_seen(record.sketch, data) or 0) > _MOSTLY_SEEN:
        lead += " It was trained on many of these rows, so all the figures are too good. Check it on held-out rows."
    yield Section("How well it predicts", lead, pd.DataFrame(table))


SECTIONS: list[Callable[[Subject], Iterable[Section]]] = [_pairs, _substitutes, _themes, _features, _cells, _baselines]
