"""The sparse rows-by-items matrix, with the user's labels."""

from __future__ import annotations

import copy
import hashlib
import json
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from csefe_pyro.data import limits
from csefe_pyro.data.catalogue import Catalogue, as_index, item_index, places, respellings, texts
from csefe_pyro.data.facts import Facts, Past
from csefe_pyro.data.joining import joined
from csefe_pyro.data.preparation import Preparation
from csefe_pyro.data.source import Source
from csefe_pyro.data.splitting import Groups, groups_named, split_by_time, split_rows, times_named, with_their_copies
from csefe_pyro.errors import InputError
from csefe_pyro.notes import warn
from csefe_pyro.phrases import counted, shown

if TYPE_CHECKING:
    import torch

    from csefe_pyro.batching.batch import Batch

_ONE_ROW, _NO_FACTS, _NO_SOURCE = pd.RangeIndex(1), Facts(), Source()


class Dataset:
    """Rows by items, with their labels. No method changes a data set: each returns a new one."""

    matrix: sparse.csr_array
    """Float64 with sorted indices. It stores finite values above zero, and with ``negative="keep"`` below it too."""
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
    ordered = False
    """Whether the rows were read with their order. ``matrix`` then counts how often each holds an item."""
    _source: Source

    def __init__(self, matrix: sparse.csr_array, rows: Iterable[Any], items: Iterable[Any]) -> None:
        vars(self).update(vars(_reader().of_matrix(matrix, rows, items).prepare()))

    @classmethod
    def from_frame(
        cls,
        frame: Any,
        *,
        layout: str = "long",
        row: Hashable | Sequence[Hashable] = None,
        item: Hashable = None,
        value: Hashable = None,
        duplicates: str | None = None,
        negative: str = "error",
        missing: str = "error",
        uncounted: float | None = None,
        **options: Any,
    ) -> Dataset:
        """From a frame of pandas, polars or Arrow, in the long, wide or baskets layout.

        The options are those of ``read``, less those of files and of preparation. Outside the long layout, the index
        labels the rows if no column does.
        """
        options |= {"row": row, "item": item, "value": value, "uncounted": uncounted}
        return _reader().from_frame(
            frame, layout=layout, duplicates=duplicates, negative=negative, missing=missing, **options
        )

    @classmethod
    def from_sparse(
        cls,
        matrix: Any,
        rows: Iterable[Any] | None = None,
        items: Iterable[Any] | None = None,
        *,
        duplicates: str | None = None,
        negative: str = "error",
        missing: str = "error",
    ) -> Dataset:
        """From a rows-by-items matrix in any SciPy format, or an array. Labels default to 0, 1, 2..."""
        return _reader().from_sparse(matrix, rows, items, duplicates=duplicates, negative=negative, missing=missing)

    @classmethod
    def from_baskets(
        cls,
        baskets: Iterable[Any] | Mapping[Any, Any],
        rows: Iterable[Any] | None = None,
        *,
        duplicates: str | None = None,
        negative: str = "error",
        missing: str = "error",
        ordered: bool = False,
    ) -> Dataset:
        """From baskets that are each a list of items, or a dict from item to value.

        Rows are labelled by ``rows``, by the keys of a dict or Series of baskets, or else 0, 1, 2... With ``ordered``,
        each list is a sequence, such as the tokens of a sentence.
        """
        return _reader().from_baskets(baskets, rows, ordered, duplicates=duplicates, negative=negative, missing=missing)

    @classmethod
    def concat(cls, parts: Iterable[Dataset] | Mapping[Hashable, Dataset]) -> Dataset:
        """The rows of several data sets in turn, with their facts, on all of their items.

        A row that is given twice counts once, and rows that have only numbers for labels are numbered again if those
        clash. Other rows that share a label are refused. Pass a dict to keep them apart: its keys become the first part
        of each row's label.
        """
        keys = list(parts) if isinstance(parts, Mapping) else None
        each = list(parts.values() if isinstance(parts, Mapping) else parts if isinstance(parts, Iterable) else ())
        if not each or not all(isinstance(part, Dataset) for part in each):
            raise InputError("Dataset.concat takes a list or a dict of data sets, such as [old, new].")
        if len({part.ordered for part in each}) > 1:
            raise InputError("Some of these data sets are ordered, and some are not. Read them all in one way.")
        matrix, rows, items, facts, notes, kept = joined(each, keys)
        names: dict[str, str] = {}
        for part in each:
            spelled = respellings(part.items, items)
            names |= {spelled.get(label, label): title for label, title in part.names.items()}
        data = assembled(matrix, rows, items, facts, Source("the joined data"), notes, names)
        data.reading = dict(next((part.reading for part in reversed(each) if part.reading), {}))
        return each[0]._in_order(each, kept, data)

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

    @property
    def entries(self) -> np.ndarray:
        """The position among ``items`` of each item of each row, end to end."""
        return self.matrix.indices

    def to_frame(self) -> pd.DataFrame:
        """The non-zeros as a long frame: ``row`` (or each of the row's columns), ``item`` and ``value``."""
        return self._keys().assign(item=self.items[self.matrix.indices], value=self.matrix.data.copy())

    def _keys(self) -> pd.DataFrame:
        rows = self.rows.repeat(self.lengths)
        if isinstance(rows, pd.MultiIndex):
            names = enumerate(rows.names, 1)
            taken = [None, "item", "value", *rows.names]
            usable = [name if taken.count(name) == 1 else f"row_{at}" for at, name in names]
            return rows.to_frame(index=False, name=usable)
        return pd.DataFrame({"row": rows})

    def describe(self, **options: Any) -> Dataset:
        """The data with features from tables: ``row_table``, ``item_table``, ``cell_table`` or ``unobserved``.

        The options are those of ``read``.
        """
        return _reader().described(self, self._source, options)

    def after(self, *earlier: Dataset) -> Dataset:
        """The same rows, for which the rows of other data sets count as history where they are strictly earlier."""
        more = [part for data in earlier for part in (Past.of(data), *data.facts.past) if part is not None]
        past = Past.agreeing(Past.of(self), [*self.facts.past, *more]) if more else ()
        return with_facts(self, replace(self.facts, past=past)) if past else self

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

        With no ``by``, the copies of a row stay together. A part keeps the parts before it as history.
        """
        if (time := times_named(self.rows, self.facts, by)) is not None:
            parts = split_by_time(time, valid, test)
        else:
            parts = split_rows(self.rows, valid, test, seed, groups_named(self.facts, by))
            parts = with_their_copies(parts, self.matrix) if by is None else parts
        train, validation, held_out = map(self._select, parts)
        return train, validation.after(train), held_out.after(train, validation)

    def align(self, items: Iterable[Any]) -> tuple[Dataset, pd.Series]:
        """Every row on exactly ``items``, and for each other item, how many non-zeros were dropped.

        An item that ``items`` has in another spelling, such as 101 for 101.0, is matched with a warning.
        """
        items, notes = item_index(items), list[str]()
        place = places(self.items, items, notes)
        counts = np.bincount(self.entries, minlength=len(self.items))
        lost = (place < 0) & (counts > 0)
        unknown = pd.Series(counts[lost], index=self.items[lost].rename("item"), name="nonzeros")
        aligned = self._select(np.arange(len(self)), place, items)
        aligned.facts = aligned.facts.as_observed()
        for note in notes:
            warn(note)
            spelled = respellings(self.items, items)
            aligned.facts = aligned.facts.respelled(spelled)
            aligned.names = {spelled.get(label, label): title for label, title in self.names.items()}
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
        limits.check_cells(prepared.matrix, prepared.locate, prepared.rows, self._source.name)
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
        for part, dtype in self._arrays():
            digest.update(np.ascontiguousarray(part, dtype=dtype).data)
        if facts and self.facts:
            digest.update(self.facts.digest())
        return digest.hexdigest()

    def _arrays(self) -> list[tuple[np.ndarray, str]]:
        return [(self.matrix.indptr, "<i8"), (self.matrix.indices, "<i8"), (self.matrix.data, "<f8")]

    def _in_order(self, parts: Iterable[Dataset], kept: np.ndarray, joined: Dataset) -> Dataset:
        """What ``concat`` has ``joined`` from the ``kept`` rows of its parts, with any order that those have."""
        return joined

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

        Pass another ``seed`` each epoch: it fixes the order, and which zeros are sampled. These batches suit the
        paper's model. For the default model, ``model.batches(data)`` is several times faster.
        """
        # Imported here so that reading and inspecting a file need not wait for torch.
        from csefe_pyro.batching.lists import DEFAULT_PAIRS, ListBatcher
        from csefe_pyro.batching.rows import Rows

        if self.ordered:
            raise InputError("The batches of ordered rows depend on the model's window. Use model.batches(data).")
        pairs = DEFAULT_PAIRS if batch_pairs is None else batch_pairs
        rows = Rows.of(self, labels=self.items, device=device)
        return ListBatcher(rows, pairs=pairs, zero_weight=zero_weight, max_zeros=max_zeros).epoch(seed)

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
        lengths = self.lengths[rows]
        row = np.repeat(np.arange(len(rows)), lengths)
        cells = np.arange(len(row)) + (self.matrix.indptr[rows] - lengths.cumsum() + lengths)[row]
        item, items = self.matrix.indices[cells], self.items if items is None else items
        values = self.matrix.data if values is None else values
        if place is not None:
            item = place[item]
            kept = np.flatnonzero((item >= 0) & (values[cells] != 0))
            kept = kept[np.argsort(row[kept] * len(items) + item[kept], kind="stable")]
            row, item, cells = row[kept], item[kept], cells[kept]
        matrix, labels = sorted_matrix(row, item, values[cells], (len(rows), len(items))), self.rows[rows]
        facts, source = self.facts.take(rows), self._source.take(cells)
        data = assembled(matrix, as_index(labels, "row"), items, facts, source, self.notes, self.names)
        data.reading = dict(self.reading)
        return data

    def _prepared(self, steps: Preparation) -> Dataset:
        if not steps.given:
            return self
        reading = steps.added_to(self.reading) if self._source.is_file or self.reading else {}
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
        prepared.names = {label: title for label, title in self.names.items() if label in texts(prepared.items)}
        prepared.notes, prepared.reading = self.notes + changes + filters, reading
        return prepared


def with_facts(data: Dataset, facts: Facts) -> Dataset:
    """The same cells with other facts."""
    other = copy.copy(data)
    other.facts = facts
    return other


def showing(data: Dataset, matrix: sparse.csr_array | None = None) -> Dataset:
    """The rows as they are asked about, with other cells or with none. Their own stay as history for later rows."""
    own = Past.of(data)
    facts = replace(data.facts, unrecorded=True, past=(*([own] if own else []), *data.facts.past))
    return assembled(sparse.csr_array(data.matrix.shape) if matrix is None else matrix, data.rows, data.items, facts)


def assembled(
    matrix: sparse.csr_array,
    rows: pd.Index,
    items: pd.Index,
    facts: Facts = _NO_FACTS,
    source: Source = _NO_SOURCE,
    notes: Iterable[str] = (),
    names: Mapping[str, str] | None = None,
) -> Dataset:
    """The data set of parts that are already as ``Dataset`` holds them. Nothing is checked."""
    data = object.__new__(Dataset)
    data.matrix, data.rows, data.items, data.facts, data._source = matrix, rows, items, facts, source
    data.notes, data.names, data.reading = list(notes), dict(names or {}), {}
    return data


def sorted_matrix(row: np.ndarray, item: np.ndarray, value: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """The matrix of cells that are sorted by row and then by item. It stores them in their order."""
    return sparse.csr_array((value, item, np.append(0, np.bincount(row, minlength=shape[0]).cumsum())), shape)


def one_row(cells: Mapping[int, float], items: pd.Index) -> Dataset:
    """A row of values by their position in ``items``, built cheaply enough for a single question."""
    order = sorted(cells)
    parts = np.array([cells[at] for at in order], float), np.array(order, np.int32), np.array([0, len(order)], np.int32)
    return assembled(sparse.csr_array(parts, shape=(1, len(items))), _ONE_ROW, items, source=Source("the basket"))


def _reader() -> ModuleType:
    """What turns objects into data sets. It is built on this file, so it is imported when it is first used."""
    from csefe_pyro.reading import objects

    return objects
