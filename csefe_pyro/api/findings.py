"""What the report leads with. Each function of ``SECTIONS`` words one kind of finding, or has none to give."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from csefe_pyro.analysis.answers import neighbours, pairs, themes
from csefe_pyro.analysis.answers.association import Association
from csefe_pyro.analysis.answers.contrasts import contrasts
from csefe_pyro.analysis.answers.cuts import Cut
from csefe_pyro.analysis.answers.effects import Changes
from csefe_pyro.analysis.answers.substitutes import Substitutes
from csefe_pyro.api import facts, measures, predictions
from csefe_pyro.data.dataset import Dataset, with_facts
from csefe_pyro.data.facts import Past
from csefe_pyro.data.sketch import share_seen
from csefe_pyro.inference.record import Record
from csefe_pyro.phrases import counted
from csefe_pyro.reporting import charts, figures
from csefe_pyro.reporting.page import Picture, Section

_LINES, _IN_HEAT_MAP, _NAMED_IN_THEME, _MOST_FEATURES = 10, 24, 6, 8
_FDR, _CANDIDATES = 0.05, 3
_ROW_WORDS = "invoice|order|trip|transaction|visit|checklist|survey|site|plot|customer|user|document"
# A pair is shown only if so many rows hold it.
_FEWEST_ROWS = 5
_SCORED_NONZEROS = 20_000
_MOSTLY_SEEN = 0.2
_LEVEL, _LEAST_EFFECT, _LEAST_AVOIDANCE = 0.9, 0.1, 0.3
_MEANINGS = {
    "price": "At an elasticity of -2, a rise of 1% means that 2% fewer {rows} hold the item.",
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

    @cached_property
    def row(self) -> str:
        """What the user would call a row, by the name of its column."""
        named = re.search(_ROW_WORDS, str(self.record.reading.get("row", "")).lower())
        return named[0] if named else "sample" if self.record.reading.get("layout") == "wide" else "basket"

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """Those whose counts depart from chance, by rising association."""
        found = pd.DataFrame(pairs.real_pairs(self.record, self.common, _FDR, Cut()))
        return self.with_support(found[found["marginal_q_value"] <= _FDR]).sort_values("effect", kind="stable")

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
    support, rows = subject.record.support, f"{subject.row}s"
    if support is None or len(subject.common) < 2:
        return
    found = subject.pairs
    attract = found[(found["effect"] > 0) & (found["support"].fillna(0) >= _FEWEST_ROWS)][::-1]
    repel = found[found["effect"] < -_LEAST_AVOIDANCE]
    for title, lines, how in [("What goes together", attract, "more"), ("What avoids what", repel, "less")]:
        shown = lines.head(_LINES)
        item, other, both = (
            shown["item"].to_numpy(),
            shown["other"].to_numpy(),
            shown["support"].to_numpy(float, na_value=np.nan),
        )
        first, second = support.holding(item, other), support.holding(other, item)
        table = {
            "Item": subject.titles(item),
            "Other item": subject.titles(other),
            f"{rows.capitalize()} with both": shown["support"].array,
            "Expected by chance": shown["expected"].to_numpy(),
            "Counted odds ratio": _odds_ratio(both, first, second, support.rows),
            "Modelled odds ratio": np.exp(shown["effect"].to_numpy()),
            "Direct": np.where(shown["real"], "yes", "not proven"),
        }
        lead = (
            f"Among {subject.scope}, {counted(len(lines), 'pair') if len(lines) else 'no pair'} "
            f"came together clearly {how} often than chance can explain."
        )
        note = (
            "An odds ratio says how many times the odds of one item grow when the other is there. The counted one "
            f"compares the training {rows} that have the item with those that lack it, which also differ in size. "
            f"The modelled one adds the item to the same {rows} and keeps the rest as it is. "
            f"A pair is direct if third items cannot explain it. Up to {_FDR:.0%} of such pairs may be flukes."
        )
        if support.explained is not None:
            note += f" Chance allows for what else is known of the {rows}, such as their dates."
        yield Section(title, lead + " These are the strongest." * (len(lines) > _LINES), pd.DataFrame(table), note)


def _odds_ratio(both: np.ndarray, first: np.ndarray, second: np.ndarray, rows: int) -> np.ndarray:
    """With half a row in each cell, so that it is finite."""
    return (both + 0.5) * (rows - first - second + both + 0.5) / (first - both + 0.5) / (second - both + 0.5)


def _substitutes(subject: Subject) -> Iterator[Section]:
    record, support = subject.record, subject.record.support
    if support is None:
        return
    candidates = Substitutes(record)
    avoided = (
        subject.pairs.query(f"effect < {-_LEAST_AVOIDANCE}")
        if len(subject.common) > 1
        else pd.DataFrame(columns=["item", "other"])
    )
    avoided = pd.MultiIndex.from_frame(avoided[["item", "other"]])
    groups = neighbours.in_groups(record.ensemble(), subject.common, Cut())
    lines = pd.concat(pd.DataFrame(candidates.of(group, Cut(_CANDIDATES))) for group in groups)
    # The page names the pairs that avoid each other, or fall short of what their company predicts by two errors.
    lines = subject.with_support(lines).sort_values("score", ascending=False, kind="stable")
    short = lines["support"].fillna(0) < lines["expected"] - 2 * np.sqrt(lines["expected"])
    lines = lines[short | pd.MultiIndex.from_arrays(np.sort(lines[["item", "other"]]).T).isin(avoided)]
    lines = lines[~pd.DataFrame(np.sort(lines[["item", "other"]])).duplicated().to_numpy()].head(_LINES)
    table = {
        "Item": subject.titles(lines["item"]),
        "In its place": subject.titles(lines["other"]),
        "Evidence": np.where(lines["clear"], "clear", "suggestive"),
        f"{subject.row.capitalize()}s with both": lines["support"].array,
        "Expected": lines["expected"].to_numpy(),
    } | ({"Owners of both": lines["owners"].to_numpy()} if support.owners else {})
    lead = f"These items keep the same company, and yet share fewer {subject.row}s than that company predicts."
    note = (
        "The evidence is clear where the shortfall is beyond doubt. Items that belong to different times or places "
        "fall short too."
    )
    if not len(lines):
        lead = "We found no items that keep the same company and yet avoid each other."
        lead += " The pairs that avoid each other may still stand in for each other." * (len(avoided) > 0)
    yield Section("Substitutes", lead, pd.DataFrame(table), note)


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
        f"{subject.row.capitalize()}s with two or more": [f"{rows[at]:,} ({rows[at] / len(data):.0%})" for at in order],
    }
    lead = f"Among {subject.scope}, the members of {counted(len(groups), 'group')} attract each other."
    caption = "The commonest items, with those that attract each other side by side."
    heat_map = Picture(partial(figures.links, record=record, items=items[:_IN_HEAT_MAP]), caption, wide=True)
    note = (
        f"The {subject.row}s are those that the model was checked on, and a group is listed only if they bear it out."
    )
    yield Section("Themes", lead if groups else "No theme stands out.", pd.DataFrame(table), note, [heat_map])


def _features(subject: Subject) -> Iterator[Section]:
    record, rows = subject.record, f"{subject.row}s"
    scales = {scale.column: scale for scale in facts.scales(record.model)[::-1]}
    for column, scale in list(scales.items())[::-1][:_MOST_FEATURES]:
        lines = contrasts(record, subject.data, scale, subject.common).head(_LINES)
        table = {"Item": subject.titles(lines["item"])}
        for end in ("highest", "lowest"):
            counts, sizes = lines[f"{end}_held"], lines[f"{end}_rows"]
            table[end.capitalize()] = [f"{label} ({size:,})" for label, size in zip(lines[end], sizes, strict=True)]
            table[f"Counted, {end}"] = [
                f"{n / of:.1%}" if n >= 0 else "very few" for n, of in zip(counts, sizes, strict=True)
            ]
            table[f"Modelled, {end}"] = [f"{each:.1%}" for each in lines[f"{end}_chance"]]
        title, what = ("What the season does", "the month") if scale.of_time else (f"What {column} does", column)
        lead = (
            f"These items depend most on {what}." if len(lines) else f"These {rows} show no item to depend on {what}."
        )
        note = (
            f"Each figure is the share that hold the item, among the {rows} that the model was checked on. Their "
            f"number is in brackets. The modelled share is the mean of the model's predictions for those same {rows}."
        )
        note += f" An item that was launched counts only in the {rows} since then." * scale.of_time
        curves = [
            Picture(
                partial(charts.response, table=predictions.response(record, label, column, None, _LEVEL), item=title)
            )
            for label, title in zip(record.model.items[lines["item"][:2]], table["Item"], strict=False)
            if scale.kind == "number"
        ]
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
            f"{_MEANINGS[changes.column.scale.kind].format(rows=subject.row + 's')} "
            f"That is what a change would do only if {column} was set without "
            "regard to any demand that the model was not told of."
        )
        note += f" From and To are a {_LEVEL:.0%} interval." * ("low" in shown)
        curves = [
            Picture(partial(figures.demand, record=record, changes=changes, item=item, cut=cut))
            for item in items[: 2 * is_price]
        ]
        yield Section(title, lead, pd.DataFrame(table), note, curves)


def _baselines(subject: Subject) -> Iterator[Section]:
    record, data = subject.record, subject.data
    if record.sketch is not None and (share_seen(record.sketch, data) or 0) > _MOSTLY_SEEN:
        lead = (
            f"The model learned from these {subject.row}s, so a score on them would be too good, and none is given. "
            f"For a score, write the page on {subject.row}s that were kept out of training."
        )
        yield Section("How well it predicts", lead, pd.DataFrame())
        return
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
        f"With each item of {counted(len(sample), subject.row)} hidden in turn, the model had it among its first ten "
        f"guesses {found['recall_at_10']:.0%} of the time."
    )
    yield Section("How well it predicts", lead, pd.DataFrame(table))


SECTIONS: list[Callable[[Subject], Iterable[Section]]] = [_pairs, _substitutes, _themes, _features, _cells, _baselines]
