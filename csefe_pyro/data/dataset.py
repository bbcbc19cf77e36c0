"""The sparse rows-by-items matrix, with the user's labels."""

from __future__ import annotations

import copy
import hashlib
import json
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from csefe_pyro.data import limits
from csefe_pyro.data.catalogue import Catalogue, as_index, item_index, near_twins, texts
from csefe_pyro.data.entries import Entries, Rules, check_choice
from csefe_pyro.data.facts import Facts, Past
from csefe_pyro.data.phrases import counted, shown
from csefe_pyro.data.preparation import Preparation
from csefe_pyro.data.source import Source
from csefe_pyro.data.splitting import Groups, split_by_time, split_rows
from csefe_pyro.errors import InputError
from csefe_pyro.reading import coding
from csefe_pyro.reading.baskets import basket_entries
from csefe_pyro.reading.columns import Columns
from csefe_pyro.reading.describing import Description
from csefe_pyro.reading.layouts import entries_of
from csefe_pyro.reading.numerals import Numerals
from csefe_pyro.reading.table import Table, is_frame

if TYPE_CHECKING:
    import torch

    from csefe_pyro.batching.batch import Batch

_ONE_ROW, _NO_FACTS = pd.RangeIndex(1), Facts()


class Dataset:
    """Rows by items, with their labels. No method changes a data set: each returns a new one."""

    matrix: sparse.csr_array
    """Float64 with sorted indices; it stores positive, finite values only."""
    rows: pd.Index
    """Unique labels: a MultiIndex when several columns identify a row."""
    items: pd.Index
    """Unique labels, each a str or an int. They are matched by their text."""
    names: dict[str, str]
    """Titles by the text of their item, from the column that ``name`` chose. It is empty without one."""
    notes: list[str]
    """Sentences on how the data was read, and what was done to it."""
    reading: dict[str, Any]
    """The options of ``read`` that treat a sibling file, such as a test file, in the same way."""
    facts: Facts
    """The features, times, owners and exposures of the rows, and the features of the items, if any were read."""

    def __init__(self, matrix: sparse.csr_array, rows: Iterable[Any], items: Iterable[Any]) -> None:
        self._hold(Rules().settle(coding.matrix_entries(matrix, rows, items, Source("the matrix"))))
        self._check_limits()

    @classmethod
    def from_frame(
        cls,
        frame: Any,
        *,
        layout: str = "long",
        row: Hashable | Sequence[Hashable] = None,
        item: Hashable = None,
        value: Hashable = None,
        name: Hashable = None,
        where: Mapping[Any, Any] | None = None,
        drop_columns: Hashable | Sequence[Hashable] = None,
        transpose: bool = False,
        duplicates: str = "sum",
        negative: str = "error",
        missing: str = "error",
        uncounted: float | None = None,
        feature: Hashable | Sequence[Hashable] = None,
        category: Hashable | Sequence[Hashable] = None,
        time: Hashable = None,
        time_format: str | None = None,
        owner: Hashable = None,
        exposure: Hashable = None,
        row_table: Any = None,
        item_table: Any = None,
        unobserved: Any = None,
    ) -> Dataset:
        """From a frame of pandas, polars or Arrow, in the long, wide or baskets layout.

        The options are those of ``read``. Outside the long layout, the index labels the rows if no column does.
        """
        check_choice("layout", layout, ["long", "wide", "baskets"])
        if not is_frame(frame):
            raise InputError(f"from_frame takes a frame of pandas, polars or Arrow, not a {type(frame).__name__}.")
        table, columns = (
            Table.of_frame(frame, Source("the frame")),
            Columns.of(row, item, value, name, drop_columns, where),
        )
        about = Description(feature, category, time, time_format, owner, exposure, row_table, item_table, unobserved)
        entries = entries_of(table, layout, columns, Numerals(None, uncounted), transpose, about.opened())
        return from_entries(entries, Rules(duplicates, negative, missing))

    @classmethod
    def from_sparse(
        cls,
        matrix: Any,
        rows: Iterable[Any] | None = None,
        items: Iterable[Any] | None = None,
        *,
        duplicates: str = "sum",
        negative: str = "error",
        missing: str = "error",
    ) -> Dataset:
        """From a rows-by-items matrix in any SciPy format, or an array. Labels default to 0, 1, 2..."""
        entries = coding.matrix_entries(matrix, rows, items, Source("the matrix"))
        return from_entries(entries, Rules(duplicates, negative, missing))

    @classmethod
    def from_baskets(
        cls,
        baskets: Iterable[Any] | Mapping[Any, Any],
        rows: Iterable[Any] | None = None,
        *,
        duplicates: str = "sum",
        negative: str = "error",
        missing: str = "error",
    ) -> Dataset:
        """From baskets that are each a list of items, or a dict from item to value.

        Rows are labelled by ``rows``, by the keys of a dict or Series of baskets, or else 0, 1, 2...
        """
        return from_entries(basket_entries(baskets, rows), Rules(duplicates, negative, missing))

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        sizes = [(len(self), "row"), (len(self.items), "item"), (self.matrix.nnz, "non-zero")]
        origin = f", from {self._source.name}" if self._source.is_file else ""
        return f"<Dataset: {', '.join(counted(*size) for size in sizes)}{origin}>"

    @property
    def lengths(self) -> np.ndarray:
        """(rows,): the number of items in each row."""
        return np.diff(self.matrix.indptr).astype(np.int64)

    def to_frame(self) -> pd.DataFrame:
        """The non-zeros as a long frame: ``row`` (or each of the row's columns), ``item`` and ``value``."""
        rows = self.rows.repeat(self.lengths)
        if isinstance(rows, pd.MultiIndex):
            names = enumerate(rows.names, 1)
            taken = [None, "item", "value", *rows.names]
            usable = [name if taken.count(name) == 1 else f"row_{at}" for at, name in names]
            keys = rows.to_frame(index=False, name=usable)
        else:
            keys = pd.DataFrame({"row": rows})
        return keys.assign(item=self.items[self.matrix.indices], value=self.matrix.data.copy())

    def describe(self, **options: Any) -> Dataset:
        """The data with features from tables: ``row_table`` and its columns, ``item_table`` or ``unobserved``.

        The options are those of ``read``.
        """
        entries = Description(**options).opened().applied(self._entries(np.arange(len(self))))
        return of_settled(Rules().settle(entries), self.reading)

    def after(self, *earlier: Dataset) -> Dataset:
        """The same rows, for which the rows of other data sets count as history where they are strictly earlier."""
        past = [part for data in earlier for part in (Past.of(data), *data.facts.past) if part is not None]
        return with_facts(self, replace(self.facts, past=(*self.facts.past, *past))) if past else self

    def take(self, positions: Sequence[int] | np.ndarray) -> Dataset:
        """The rows at ``positions``, or where a mask is true, with all the items."""
        chosen = np.asarray(positions)
        try:
            chosen = np.arange(len(self))[chosen if chosen.size else []]
        except IndexError as error:
            raise InputError(f"take needs positions among {counted(len(self), 'row')}: {error}.") from error
        return self._select(np.atleast_1d(chosen))

    def split(
        self, valid: float = 0.09, test: float = 0.05, seed: int = 0, by: Groups | None = None
    ) -> tuple[Dataset, Dataset, Dataset]:
        """Training, validation and test rows at random, each part with all the items.

        ``valid`` and ``test`` are shares of the rows, and may be 0. ``by`` keeps a group, such as a site
        or a customer, in one part. It is one group label for each row (a sequence, or a mapping or Series
        by row label), or the name of one of the columns that identify a row, or of a feature or the owner.
        ``by="time"`` takes the latest rows for testing, and those before them for validation.

        A part keeps the parts before it as history.
        """
        facts, column = self.facts, by if isinstance(by, str) else None
        if facts.time is not None and column in ("time", facts.columns["time"]):
            parts = split_by_time(facts.time, valid, test)
        elif column == "time" and column not in self.rows.names:
            raise InputError("`by='time'` needs the rows' times. Read the data with `time=`.")
        else:
            if facts.owner is not None and column in ("owner", facts.columns["owner"]):
                by = _each_gap_apart(facts.owner)
            elif column is not None and column in facts.features:
                by = _each_gap_apart(facts.features[column])
            parts = split_rows(self.rows, valid, test, seed, by)
        train, validation, held_out = map(self._select, parts)
        return train, validation.after(train), held_out.after(train, validation)

    def align(self, items: Iterable[Any]) -> tuple[Dataset, pd.Series]:
        """Every row on exactly ``items``, and for each other item, how many non-zeros were dropped."""
        items = item_index(items)
        place = np.arange(len(items)) if items is self.items else texts(items).get_indexer(texts(self.items))
        counts = np.bincount(self.matrix.indices, minlength=len(self.items))
        lost = (place < 0) & (counts > 0)
        unknown = pd.Series(counts[lost], index=self.items[lost].rename("item"), name="nonzeros")
        aligned = self._select(np.arange(len(self)), place, items)
        return aligned, unknown.sort_values(ascending=False, kind="stable")

    def prepare(
        self,
        *,
        min_value: float | None = None,
        shift: float | None = None,
        cap: float | None = None,
        presence: bool = False,
        min_item_rows: int | None = None,
        min_row_items: int | None = None,
        drop_items: Any = None,
        max_row_items: int | None = None,
    ) -> Dataset:
        """Applies these steps, in this order, to the non-zeros.

        Drops values below ``min_value``; adds ``shift``, dropping what falls to 0 or below; lowers values
        to ``cap``; with ``presence``, makes every value 1. Then drops the items in ``drop_items``, by label or
        title, and rows that still have more than ``max_row_items`` items. Last, drops items found in fewer than
        ``min_item_rows`` rows and rows with fewer than ``min_row_items`` items, until both hold.
        """
        steps = Preparation(min_value, shift, cap, presence, min_item_rows, min_row_items, drop_items, max_row_items)
        prepared = self._prepared(steps)
        prepared._check_limits()
        return prepared

    def locate(self, cell: int) -> str:
        """Describes ``matrix.data[cell]``, such as "line 12 of sales.csv (row '3', item 'tea')"."""
        row = self.rows[np.searchsorted(self.matrix.indptr, cell, side="right") - 1]
        labels = f"row {shown(row)}, item {shown(self.items[self.matrix.indices[cell]])}"
        has_place = self._source.is_file or self._source.lines is not None
        return f"{self._source.place(cell)} ({labels})" if has_place else labels

    def fingerprint(self, *, facts: bool = True) -> str:
        """A hex digest of the items' texts, the cells and the ``facts``. Row labels play no part."""
        digest = hashlib.sha256(json.dumps([len(self), texts(self.items).tolist()]).encode())
        for part, dtype in [
            (self.matrix.indptr, "<i8"),
            (self.matrix.indices, "<i8"),
            (self.matrix.data, "<f8"),
        ]:
            digest.update(np.ascontiguousarray(part, dtype=dtype).data)
        if facts and self.facts:
            digest.update(self.facts.digest())
        return digest.hexdigest()

    def batches(
        self,
        seed: int | None = None,
        *,
        batch_pairs: int | None = None,
        zero_weight: float = 0.1,
        max_zeros: int | None = None,
        device: torch.device | str = "cpu",
    ) -> Iterator[Batch]:
        """One epoch of batches for ``SVI.step``, each of at most ``batch_pairs`` target-context pairs.

        Pass another ``seed`` each epoch: it fixes the order, and which zeros are sampled.
        """
        # Imported here so that reading and inspecting a file need not wait for torch.
        from csefe_pyro.batching.lists import DEFAULT_PAIRS, Batcher
        from csefe_pyro.batching.rows import Rows

        pairs = DEFAULT_PAIRS if batch_pairs is None else batch_pairs
        rows = Rows.of(self, labels=self.items, device=device)
        return Batcher(rows, pairs=pairs, zero_weight=zero_weight, max_zeros=max_zeros).epoch(seed)

    def _hold(self, settled: Entries, reading: Mapping[str, Any] | None = None) -> Dataset:
        """Makes this the data set of entries that are positive, sorted and without repeats."""
        self.matrix, self._source = settled.matrix(), settled.source
        self.rows, self.items = as_index(settled.rows, "row"), item_index(settled.items)
        self.notes, self.reading = list(settled.notes), dict(reading or {})
        self.names, self.facts = dict(settled.names), settled.facts
        return self

    def _select(
        self,
        rows: np.ndarray,
        place: np.ndarray | None = None,
        items: pd.Index | None = None,
        values: np.ndarray | None = None,
    ) -> Dataset:
        """Some rows. Each item moves to its ``place`` among ``items``, or is dropped where that is -1.

        ``values`` stands in for the stored values, and drops a cell where it is zero.
        """
        entries = self._entries(rows, values)
        if place is not None:
            entries = replace(entries, item=place[entries.item], items=self.items if items is None else items)
            entries = Rules().settle(entries.take((entries.item >= 0) & (entries.value > 0)))
        return of_settled(entries, self.reading)

    def _entries(self, rows: np.ndarray, values: np.ndarray | None = None) -> Entries:
        lengths = self.lengths[rows]
        row = np.repeat(np.arange(len(rows)), lengths)
        cells = np.arange(len(row)) + (self.matrix.indptr[rows] - lengths.cumsum() + lengths)[row]
        return Entries(
            row,
            self.matrix.indices[cells],
            (self.matrix.data if values is None else values)[cells],
            self.rows[rows],
            self.items,
            self._source.take(cells),
            self.notes,
            names=self.names,
            facts=self.facts.take(rows),
        )

    def _prepared(self, steps: Preparation) -> Dataset:
        if not steps.given:
            return self
        reading = steps.added_to(self.reading) if self._source.is_file else {}
        values, changes = steps.change(self.matrix.data)
        changed = sparse.csr_array((values, self.matrix.indices, self.matrix.indptr), shape=self.matrix.shape)
        rows, items, filters = steps.survivors(changed, Catalogue(self.items, self.names))
        place = np.where(items, items.cumsum() - 1, -1)
        prepared = self._select(np.flatnonzero(rows), place, self.items[items], values)
        if self.matrix.nnz and not prepared.matrix.nnz:
            raise InputError(
                f"Preparation leaves nothing of {self._source.name}. {' '.join(changes + filters)} "
                "Loosen those options."
            )
        prepared.facts = prepared.facts.without_items(texts(self.items)[~items])
        prepared.notes, prepared.reading = self.notes + changes + filters, reading
        return prepared

    def _check_limits(self) -> None:
        if not self.matrix.nnz:
            return
        values, lengths = self.matrix.data, self.lengths
        if values.max() > limits.MAX_VALUE:
            cell = int((values > limits.MAX_VALUE).argmax())
            raise InputError(
                f"The value {values[cell]:.15g} at {self.locate(cell)} is above the limit of "
                f"{limits.MAX_VALUE:,}. Check that `value=` names the right column, "
                "or use `cap=` or `presence=True`."
            )
        if values.min() < limits.MIN_VALUE:
            cell = int(values.argmin())
            raise InputError(
                f"The value {values[cell]:g} at {self.locate(cell)} is below the limit of "
                f"{limits.MIN_VALUE:g}. Scale the values up, or drop it with `min_value=`."
            )
        if lengths.max() > limits.MAX_ROW_ITEMS:
            raise InputError(
                f"Row {shown(self.rows[lengths.argmax()])} of {self._source.name} has "
                f"{lengths.max():,} items, "
                f"and the limit is {limits.MAX_ROW_ITEMS:,}. Check that `row=` names the right column, "
                "divide the row with a second `row=`, or drop it with `max_row_items=`."
            )


def _each_gap_apart(groups: np.ndarray) -> np.ndarray:
    """Group numbers, in which each row that has no group is one by itself."""
    return np.where(groups == "", len(groups) + np.arange(len(groups)), pd.factorize(groups)[0])


def with_facts(data: Dataset, facts: Facts) -> Dataset:
    """The same cells with other facts."""
    other = copy.copy(data)
    other.facts = facts
    return other


def of_settled(entries: Entries, reading: Mapping[str, Any] | None = None) -> Dataset:
    """The data set of entries that ``Rules.settle`` has passed."""
    return object.__new__(Dataset)._hold(entries, reading)


def one_row(cells: Mapping[int, float], items: pd.Index) -> Dataset:
    """A row of positive values by their position in ``items``, built cheaply enough for a single question."""
    order = sorted(cells)
    parts = np.array([cells[at] for at in order], float), np.array(order, np.int32), np.array([0, len(order)], np.int32)
    data = object.__new__(Dataset)
    data.matrix, data.rows, data.items = sparse.csr_array(parts, shape=(1, len(items))), _ONE_ROW, items
    data.names, data.notes, data.reading, data._source = {}, [], {}, Source("the basket")
    data.facts = _NO_FACTS
    return data


def from_entries(
    entries: Entries,
    rules: Rules,
    steps: Preparation | None = None,
    reading: Mapping[str, Any] | None = None,
) -> Dataset:
    """The data set of unchecked entries. Limits apply after preparation, which may bring it within them."""
    twins = near_twins(entries.items, "Items") + near_twins(entries.rows, "Rows")
    entries = replace(entries, notes=entries.notes + twins)
    data = of_settled(rules.settle(entries), reading)
    if not data.matrix.nnz:
        raise InputError(" ".join([f"There is no value above zero in {entries.source.name}.", *data.notes]))
    data = data._prepared(steps or Preparation())
    data._check_limits()
    data.names = {label: title for label, title in data.names.items() if label in texts(data.items)}
    return data
