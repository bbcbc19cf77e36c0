"""Predictions for rows that show no item: from a table of such rows, or of owners, to a table of probabilities."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from csefe_pyro.analysis.answers import completion, prediction
from csefe_pyro.api import facts, inputs
from csefe_pyro.api.cells import with_cells
from csefe_pyro.api.delivery import Answer, Out
from csefe_pyro.api.questions import Ranking
from csefe_pyro.data.catalogue import is_collection, positions, texts
from csefe_pyro.data.dataset import Dataset, assembled, showing, with_facts
from csefe_pyro.data.facts import Past
from csefe_pyro.data.scales import dates_of
from csefe_pyro.errors import InputError
from csefe_pyro.inference.record import Record
from csefe_pyro.model.terms.history import History
from csefe_pyro.notes import warn
from csefe_pyro.phrases import counted, listed, shown
from csefe_pyro.reading.given import new_rows
from csefe_pyro.reading.queries import Label
from csefe_pyro.reading.table import is_frame
from csefe_pyro.storage.files import as_path
from csefe_pyro.storage.tables import as_text, check_table, write_table

_MOST_CELLS = 250_000_000
_POINTS = 200


def check_predicts(record: Record) -> None:
    """Refuses a run that has nothing to go on in a row that shows no item."""
    if not facts.roles(record.model):
        raise InputError(
            "This run knows nothing of a row but its items, so it would predict the same for every row. Train on rows "
            "that were read with `feature=`, or with `owner=` and `time=`."
        )


def asks_next(record: Record, next: bool | None) -> bool:
    """Whether items are scored with nothing shown. By default they are, if the run has facts of rows to go on."""
    if next:
        check_predicts(record)
    return bool(facts.roles(record.model)) if next is None else next


def asked_rows(record: Record, rows: Any, given: Any, earlier: inputs.Earlier, cells: Any = None) -> Dataset:
    """What ``Fit.predict`` takes, as empty rows on the model's items, with their facts and their history."""
    check_predicts(record)
    model = record.model
    roles = {name: role for name, role in facts.roles(model).items() if role != "cell"}
    owner = next((name for name, role in roles.items() if role == "owner"), None)
    is_table = is_frame(rows) or isinstance(rows, Dataset | str | os.PathLike)
    if isinstance(rows, Dataset):
        data = rows.align(model.items)[0]
    elif rows is None and owner is None and cells is not None:
        data = facts.blank_rows(model, 1)
    elif not roles:
        raise InputError("This run predicts from facts of cells. Give `cells=` alone, or a Dataset that has them.")
    else:
        labels, found = new_rows(rows if is_table else _owners(record, owner, rows, earlier), roles, record.reading)
        data = assembled(sparse.csr_array((len(labels), len(model.items))), labels, model.items, found)
    if not len(data):
        raise InputError("There are no rows to predict.")
    if given is not None:
        data = facts.with_given(model, data, given, record.reading.get("time_format"))
    data = showing(inputs.with_earlier(record, with_cells(record, data, cells), earlier))
    if owner and data.facts.owner is not None and data.facts.time is None:
        data = _after_their_last(record, data, [*(record.past or ()), *inputs.past_of(earlier)])
    facts.warn_of_gaps(model, data, "the rows to predict", wanted=is_table)
    if not (known := facts.informative(model, data)).all():
        blank = data.rows[~known]
        warn(f"Nothing is known of {counted(len(blank), 'row')}, so they get an average row's answer: {listed(blank)}.")
    return data


def predict(
    record: Record, data: Dataset, ranking: Ranking, bound: str | None, out: Out, overwrite: bool
) -> pd.DataFrame:
    """See ``Fit.predict``."""
    ranking = ranking.of_open_rows(record.model.answers_open_rows)
    ensemble, rows, cut = record.ensemble(), record.model.rows(data), ranking.cut
    if bound not in (None, "low", "high") or (bound and ranking.top):
        raise InputError("`bound=` is 'low' or 'high', and is for the whole table. With `top=`, both are columns.")
    if bound and cut.level is None:
        raise InputError("`bound=` needs intervals. Pass `uncertainty=True` to cs.fit or to fit.finish.")
    groups, cut_of = ranking.parts(completion.in_groups(ensemble, rows, np.arange(len(data)), cut), data.rows)
    if ranking.top:

        def work(group: np.ndarray) -> completion.Columns:
            return completion.complete(ensemble, rows, group, cut_of(group), None, False)

        labels = data.rows.to_flat_index()
        answer = Answer(record, groups, work, ["row", "item"], labels, counts={"rows": len(data)})
        name = "row" if labels.name in (None, "item") else labels.name
        return answer.deliver(out, overwrite).rename_axis(index={"basket": name})
    if ranking.by_key:
        raise InputError("A table has the same items for every row. For lists of items by row, give `top=`.")
    items = record.model.items if cut.allowed is None else record.model.items[cut.allowed]
    pieces = ((group, prediction.chances(ensemble, rows, group, cut, bound)) for group in groups)
    return _held(pieces, data.rows, items) if out is None else _written(pieces, data.rows, items, out, overwrite)


def response(record: Record, item: Label, feature: str, given: Any, level: float) -> pd.DataFrame:
    """An item's ``probability`` at some values of a feature, with ``low`` and ``high`` if the run has them."""
    model, (values, data) = record.model, across(record, feature, given)
    label = model.items[positions(model.items, [item], record.names)[0]]
    table = predict(record, data, Ranking(record, 1, [label], None, level=level), None, None, False)
    return table.set_axis(values)


def across(record: Record, feature: str, given: Any) -> tuple[pd.Index, Dataset]:
    """Values that span a feature, and for each a row that shows nothing."""
    model = record.model
    scales = {scale.column: scale for scale in facts.scales(model)}
    if (scale := scales.get(feature)) is None:
        raise InputError(f"The run has no feature {shown(feature)}. It has {listed(scales) or 'none'}.")
    if scale.of_time:
        values: Any = dates_of(np.linspace(max(scale.levels[0], scale.levels[-1] - 365), scale.levels[-1], _POINTS))
    else:
        values = np.linspace(scale.levels[0], scale.levels[-1], _POINTS) if scale.is_ordered else list(scale.levels)
    data = facts.blank_rows(model, len(values))
    for columns in filter(None, (given, {feature: list(values)})):
        data = facts.with_given(model, data, columns, record.reading.get("time_format"))
    return pd.Index(values, name=feature), data


def _owners(record: Record, column: str | None, owners: Any, earlier: inputs.Earlier) -> pd.DataFrame:
    """A frame of some owners. By default they are those of ``earlier``, or else of the fit's own rows."""
    if column is None or isinstance(owners, dict) or not (owners is None or is_collection(owners)):
        also = ", or a list of owners" if column else ""
        raise InputError(f"Give a frame or a file of rows with the columns {listed(facts.roles(record.model))}{also}.")
    if owners is None:
        past = inputs.past_of(earlier) if earlier is not None else record.past
        if not past:
            raise InputError("Give the owners' earlier rows with `earlier=`, or a table of the rows to predict.")
        owners = [owner for owner in pd.unique(np.concatenate([part.owner for part in past])) if owner]
    labels = pd.Index(list(owners), name=column)
    return pd.DataFrame({column: labels}, labels)


def _after_their_last(record: Record, data: Dataset, known: list[Past]) -> Dataset:
    """Rows that come the usual gap after their owners' last, in the season of the latest row that is ``known``."""
    own, history = data.facts, next(term for term in record.model.terms if isinstance(term, History))
    if not own.past:
        return data
    times = pd.Series(np.concatenate([part.time for part in own.past]))
    last = times.groupby(np.concatenate([part.owner for part in own.past]), sort=False).transform("max")
    days = np.split((times - last - history.gap).to_numpy(), np.cumsum([len(part.time) for part in own.past])[:-1])
    past = tuple(replace(part, time=time) for part, time in zip(own.past, days, strict=True))
    now = np.full(len(data), pd.Series(np.concatenate([part.time for part in known])).max())
    columns = {role: name for role, name in own.columns.items() if role != "owner"} | {"time": history.time}
    return with_facts(data, replace(own, past=past, time=now, columns=columns))


def _held(pieces: Iterator[tuple[np.ndarray, np.ndarray]], rows: pd.Index, items: pd.Index) -> pd.DataFrame:
    if len(rows) * len(items) > _MOST_CELLS:
        raise InputError(
            f"A table of {len(rows):,} rows by {len(items):,} items is too large to hold. Keep each row's best items "
            "with `top=`, choose some with `among=`, or write the table with `out=`."
        )
    table = np.empty((len(rows), len(items)))
    for group, chances in pieces:
        table[group] = chances
    return pd.DataFrame(table, rows, items.rename("item"), copy=False)


def _written(
    pieces: Iterator[tuple[np.ndarray, np.ndarray]], rows: pd.Index, items: pd.Index, out: Any, overwrite: bool
) -> pd.DataFrame:
    check_table(path := as_path(out), overwrite)
    rows = rows.set_names(["row" if name is None else str(name) for name in rows.names])
    if taken := [name for name in rows.names if name in texts(items)]:
        rows = rows.set_names([f"{name} (row)" if name in taken else name for name in rows.names])
    safe = as_text if path.suffix.lower() == ".csv" else str
    frames = (pd.DataFrame(chances, rows[group], texts(items)).reset_index() for group, chances in pieces)
    lines = write_table(path, (frame.rename(columns=safe) for frame in frames), overwrite)
    return pd.DataFrame([{"out": str(out), "lines": lines, "items": len(items)}])
