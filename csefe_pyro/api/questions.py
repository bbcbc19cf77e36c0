"""Questions about rows: checks what was asked, and plans the work."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from csefe_pyro.analysis.answers import completion, explanation, means
from csefe_pyro.analysis.answers.absence import Absent, Had
from csefe_pyro.analysis.answers.completion import Columns
from csefe_pyro.analysis.answers.cuts import Cut
from csefe_pyro.analysis.answers.fact_lines import FactLines
from csefe_pyro.api import keys
from csefe_pyro.api.delivery import Answer
from csefe_pyro.api.facts import informative
from csefe_pyro.api.kinds import check_presence
from csefe_pyro.data import limits
from csefe_pyro.data.catalogue import Catalogue, is_collection, positions
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.errors import InputError
from csefe_pyro.inference.record import Record
from csefe_pyro.model.normal import Normal
from csefe_pyro.model.values import value_support
from csefe_pyro.notes import warn
from csefe_pyro.phrases import counted, listed
from csefe_pyro.reading.baskets import unwrapped
from csefe_pyro.reading.queries import Label, Query
from csefe_pyro.reading.table import is_frame

Items = Label | Iterable[Label]

_FEWEST_ROWS = 5
_BY_KEY = "To give each row its own, pass a list for each key, as from frame.groupby('customer')['product'].agg(list)."


@dataclass(frozen=True)
class Ranking:
    """A ranking's arguments. ``among`` and ``exclude`` may have items for each key of the question."""

    record: Record
    top: int | None
    among: Any
    exclude: Any
    order: str | None = None
    orders: tuple[str, ...] = ()
    """The orders that the question takes."""
    level: float | None = None
    min_support: int | None = None
    of_held: bool = False
    """Whether a top leaves out the items that next to no training row holds, as any ranking by lift does."""

    def __post_init__(self) -> None:
        if self.order not in (None, *self.orders):
            raise InputError(f"`order=` is one of {', '.join(self.orders)}, not {self.order!r}.")
        if self.level is not None and not 0 < self.level < 1:
            raise InputError(f"`level=` must lie between 0 and 1, not {self.level}.")

    def of_open_rows(self, open: bool = True) -> Ranking:
        """What open rows add to latent tables is not latent, so only refits give those an interval."""
        return (
            replace(self, level=None)
            if open and self.record.model.latent_vectors is True and not self.record.has_intervals
            else self
        )

    @cached_property
    def cut(self) -> Cut:
        """What holds for every key."""
        record, kept = self.record, None
        if self.min_support:
            kept = np.flatnonzero(record.counted("`min_support=`").items >= self.min_support)
        elif (self.of_held or self.order == "lift") and record.support is not None and self.min_support is None:
            counts = record.support.items
            fewest = min(_FEWEST_ROWS, -(-counts.max() // (2 * _FEWEST_ROWS))) if self.top and self.among is None else 1
            enough = (counts >= fewest) | (record.model.item_features is not None)
            kept = None if enough.all() else np.flatnonzero(enough)
        sure = self.level is None or not (record.has_intervals or record.as_trained().varies_vectors)
        shared = {name: labels for name, labels in self._lists.items() if not keys.holds_items_by_key(labels)}
        return self._narrowed(Cut(self.top, kept, self.order, None if sure else self.level), shared)

    def parts(
        self, groups: Iterable[np.ndarray], asked: pd.Index, key: np.ndarray | None = None
    ) -> tuple[list[np.ndarray], Callable[[np.ndarray], Cut]]:
        """The groups to answer at once, and what gives each one's cut. Lists by key make groups of one.

        A group has positions in ``asked``, or else in ``key``, which has those.
        """
        lists = {name: labels for name, labels in self._lists.items() if keys.holds_items_by_key(labels)}
        own = {name: keys.by_key(name, labels, asked) for name, labels in lists.items()}

        def cut(group: np.ndarray) -> Cut:
            at = group[0] if key is None else key[group[0]]
            return self._narrowed(self.cut, {name: labels[at] for name, labels in own.items()})

        return ([one for group in groups for one in group[:, None]], cut) if own else (list(groups), lambda _: self.cut)

    @property
    def by_key(self) -> bool:
        """Whether ``among`` or ``exclude`` has items for each key."""
        return any(map(keys.holds_items_by_key, self._lists.values()))

    @property
    def _lists(self) -> dict[str, Any]:
        return {"among": self.among, "exclude": self.exclude}

    def _narrowed(self, cut: Cut, lists: dict[str, Any]) -> Cut:
        allowed = cut.allowed
        for name, labels in lists.items():
            if labels is not None:
                allowed = np.arange(len(self.record.model.items)) if allowed is None else allowed
                allowed = allowed[_marked(self.record, labels, name)[allowed] == (name == "among")]
        if allowed is not None and not len(allowed):
            raise InputError("No item is left to rank. Loosen `among=`, `exclude=` or `min_support=`.")
        return replace(cut, allowed=allowed)


def complete(record: Record, query: Query, ranking: Ranking, open: bool | None, absent: Any = None) -> Answer:
    """See ``Fit.complete``."""
    if not record.model.of_presence:
        return _complete_other(record, query, ranking, open, absent)
    if open is False and absent is not None:
        raise InputError("A finished row lacks every item that it does not show. Leave out `absent=` or `open=False`.")
    if open is None and absent is None and record.model.questions and not record.model.answers_open_rows:
        warn("These probabilities are for a finished row, since this run has not learned from carts. See `fit.finish`.")
    open = bool(open or absent is not None or (open is None and record.model.answers_open_rows))
    check_open(record, open)
    shares = record.counted("`order='lift'`").shares if ranking.order == "lift" else None
    lacked = None if absent is None else _absent(record, query, absent)
    return _for_rows(
        record, query, ranking.of_open_rows(open), partial(completion.complete, shares=shares, open=open, absent=lacked)
    )


def _complete_other(record: Record, query: Query, ranking: Ranking, open: bool | None, absent: Any) -> Answer:
    """What comes next, which item is chosen, or the mean of a real value."""
    model = record.model
    if absent is not None or ranking.order == "lift" or open == (model.window is None):
        check_presence(
            model, "`absent=`" if absent is not None else "`open=`" if open is not None else "`order='lift'`"
        )
    if model.likelihood.is_real:
        filled = model.likelihood.at_centres(query.data) if isinstance(model.likelihood, Normal) else query.data
        return _for_rows(record, replace(query, data=filled), ranking, partial(means.complete, shown=query.data.matrix))
    if model.window is None and query.data.lengths.any():
        raise InputError("Each row of this run holds a single choice, so nothing completes it. Ask fit.predict.")
    if model.window is not None and not model.window.before:
        raise InputError("This run's window sees nothing before a position, so it cannot say what comes next.")
    had = Had(query.data.matrix) if model.never_repeats else None
    return _for_rows(record, query, ranking, partial(completion.complete, shares=None, open=False, absent=had))


def oddities(record: Record, query: Query, ranking: Ranking) -> Answer:
    """See ``Fit.oddities``."""
    return _for_rows(record, query, ranking, completion.oddities)


def _for_rows(record: Record, query: Query, ranking: Ranking, ask: Callable[..., Columns]) -> Answer:
    ensemble, rows, labels = record.ensemble(), record.model.rows(query.data), query.data.rows
    asked, counts = _answerable(record, query, "A basket needs at least one item.")
    groups, cut = ranking.parts(completion.in_groups(ensemble, rows, asked, ranking.cut), labels)

    def work(group: np.ndarray) -> Columns:
        return ask(ensemble, rows, group, cut(group))

    return Answer(record, groups, work, ["row", "item"], labels, ("row",) * query.single, counts)


def explain(record: Record, query: Query, target: Any, ranking: Ranking, value: Any, guide: bool, open: bool) -> Answer:
    """See ``Fit.explain``."""
    check_open(record, open)
    if guide and record.guide is None:
        raise InputError("This fit has no guide to show: its objective drew from the prior.")
    if open and (guide or value is not None):
        raise InputError("An open row's values are not modelled. Leave out `value=` and `guide=`, or `open=`.")
    ensemble, rows, data = record.ensemble(), record.model.rows(query.data), query.data
    lonely = "The basket holds nothing but the target. Add the items that might explain it."
    each_target = keys.for_each("target", target, data.rows, required=True)
    if target is None:
        kept, counts = _answerable(record, query, lonely, besides=1)
        if not data.lengths[kept].any():
            raise InputError("The basket is empty, so name the item to explain with `target=`.")
        asked, targets = np.repeat(kept, data.lengths[kept]), data.matrix[kept].indices.astype(np.int64)
    else:
        targets = np.resize(positions(record.model.items, each_target or [target], record.names), len(data))
        warn_of_unheld(record, targets)
        asked, counts = _answerable(record, query, lonely, besides=rows.find(np.arange(len(data)), targets)[0] >= 0)
        targets = targets[asked]
    if record.model.likelihood.is_real:
        if ranking.order == "effect":
            check_presence(record.model, "`order='effect'`")
        slot, own = rows.find(asked, targets)
        if value is None and (slot < 0).any():
            raise InputError("A real value is explained by what it is. Give the target's in the row, or as `value=`.")
    if value is not None:
        value = np.resize(keys.for_each("value", value, data.rows, required=True) or value, len(data))[asked]
    if record.model.likelihood.is_real:
        value = own if value is None else value
    elif value is not None or guide:
        _check_values(record, rows.find(asked, targets)[1] if value is None else value)
    facts = FactLines(record.model, rows)
    exact = record.model.exact_presence and value is None and not guide
    groups, cut = ranking.of_open_rows(open).parts(explanation.in_groups(rows, asked, exact), data.rows, asked)

    def work(at: np.ndarray) -> Columns:
        options: dict[str, Any] = {
            "value": None if value is None else value[at],
            "guide": guide,
            "open": open,
            "facts": facts,
        }
        return explanation.explain(record, ensemble, rows, asked[at], targets[at], cut(at), **options)

    hidden = ("row",) * query.single + ("target",) * (target is not None and each_target is None)
    return Answer(record, groups, work, ["row", "target", "item"], data.rows, hidden, counts, further=facts.labels)


def _absent(record: Record, query: Query, absent: Any) -> Absent:
    data, items = query.data, record.model.items
    _check_lists("absent", absent)
    by_row = keys.by_key("absent", absent, data.rows) if keys.holds_items_by_key(absent) else [absent]
    found = [np.unique(positions(items, [] if own is None else own, record.names)) for own in by_row]
    found *= len(data) // len(found)
    starts = np.cumsum([0, *map(len, found)])
    cells = sparse.csr_array((np.ones(starts[-1]), np.concatenate(found), starts), data.matrix.shape)
    if len(both := (cells * data.matrix).nonzero()[1]):
        raise InputError(f"`absent=` names {listed(items[np.unique(both)])}, which the basket holds.")
    return Absent(record.model, data, cells)


def _answerable(
    record: Record, query: Query, refusal: str, besides: np.ndarray | int = 0
) -> tuple[np.ndarray, dict[str, int]]:
    """The positions of the rows that have a context ``besides`` so many items, and counts of what is left out."""
    warn_of_unheld(record, query.data.matrix.indices)
    usable = (query.data.lengths > besides) | informative(record.model, query.data) | record.model.likelihood.chooses
    if not usable.any():
        raise InputError(refusal if query.single else "No basket of the question has an item that the model can go on.")
    if not usable.all():
        empty = query.data.rows[~usable]
        warn(f"Left out {counted(len(empty), 'row')} with no known item left to go on: {listed(empty)}.")
    counts = {"rows": int(usable.sum()), "empty_rows": int((~usable).sum()), "unknown_items": len(query.unknown)}
    return np.flatnonzero(usable), counts


def check_open(record: Record, open: bool) -> None:
    """Refuses the open question of a run that was not trained for it."""
    if open:
        check_presence(record.model, "`open=`")
    if open and record.model.questions is None:
        raise InputError(
            "The paper's model answers for finished rows alone. Leave out `open=` and `absent=`, or train the "
            "default model, which also says what an open row ends up with."
        )
    if open and not record.model.answers_open_rows:
        raise InputError(
            "This run was trained on whole rows alone, so it cannot say what an open row ends up with. "
            "Teach it that with `fit.finish(train)`."
        )


def _check_values(record: Record, values: np.ndarray) -> None:
    in_range = values.dtype.kind in "biuf" and (values == 0) | (values >= limits.MIN_VALUE) & (
        values <= limits.MAX_VALUE
    )
    if not np.all(in_range):
        raise InputError(f"`value=` must be 0, or a number from {limits.MIN_VALUE:g} to {limits.MAX_VALUE:,}.")
    refused = ~value_support(record.model).check(torch.from_numpy(values.astype(float))).numpy()
    if refused.any():
        likelihood = record.model.likelihood
        raise InputError(
            f"The {likelihood.name} likelihood takes {likelihood.takes}, or 0, so the target cannot have the value "
            f"{values[refused][0]:g}."
        )


def _check_lists(argument: str, labels: Any) -> None:
    """Refuses a table in place of items, since its headings or its lines would be taken for them."""
    is_table = is_frame(labels) or isinstance(labels, Dataset) or getattr(labels, "ndim", 1) > 1
    if is_table or (isinstance(labels, list | tuple) and any(map(is_collection, labels))):
        raise InputError(f"`{argument}=` takes a list of items, and not a table. {_BY_KEY}")


def _marked(record: Record, labels: Items, argument: str) -> np.ndarray:
    """(items,): which of the model's items some labels name. A stock list may well hold others, so they only warn."""
    marked = np.zeros(len(record.model.items), bool)
    _check_lists(argument, labels)
    found, unknown = known_positions(record.model.items, labels, record.names)
    if isinstance(labels, Mapping) and len(unknown) == len(found) > 0:
        raise InputError(f"No key of `{argument}=` is an item. {_BY_KEY}")
    if unknown:
        warn(f"`{argument}=` names {counted(len(unknown), 'item')} that the model has not seen: {listed(unknown)}.")
    marked[found[found >= 0]] = True
    return marked


def known_positions(items: pd.Index, labels: Items, names: dict[str, str]) -> tuple[np.ndarray, list[str]]:
    """The position of each label or title, or -1 if it is unknown; and the text of the unknown ones."""
    found, asked = Catalogue(items, names).find(unwrapped(labels) if is_collection(labels) else [labels])
    return found, [text for text, at in zip(asked, found, strict=True) if at < 0]


def warn_of_unheld(record: Record, items: np.ndarray) -> None:
    """Warns of those of some positions that the model could learn nothing of."""
    if (held := _held(record)) is not None and len(unheld := np.unique(items[~held[items]])):
        warn(f"No training row holds {listed(record.model.items[unheld])}, so the model knows nothing of that.")


def _held(record: Record) -> np.ndarray | None:
    """(items,): which a training row held. It is None if all did, if that is unknown, or if features place the rest."""
    if record.support is None or record.model.item_features is not None or record.support.items.all():
        return None
    return record.support.items > 0
