"""Reads the columns and the side tables that describe rows, items and cells into ``Facts``."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from csefe_pyro.data.catalogue import row_texts, text_of
from csefe_pyro.data.facts import ROLES, Facts
from csefe_pyro.errors import InputError
from csefe_pyro.reading.describing.cells import of_sales_lines, with_cell_table, with_unobserved
from csefe_pyro.reading.describing.items import item_table
from csefe_pyro.reading.describing.joins import Joined, Key
from csefe_pyro.reading.describing.rows import RowColumns
from csefe_pyro.reading.entries import Entries
from csefe_pyro.reading.options import Options
from csefe_pyro.reading.table import matches


def described(entries: Entries, options: Options, own: Joined | None = None) -> Entries:
    """The entries with the facts that the options name. ``own`` is the table that they came from, if one did."""
    tables = options.row_table, options.item_table, options.cell_table, options.unobserved
    if options.offered is not None and options.cell_table is None:
        raise InputError(
            "`offered=` names a column of `cell_table=`. Give that table too, which may be the data's own."
        )
    if not (options.describing or any(table is not None for table in tables)) or not len(entries.rows):
        return entries
    notes: list[str] = []
    rows = RowColumns(entries, own, options, notes)
    items = Key(own and own.item_name, np.array(list(map(text_of, entries.items)), object), "item")
    if options.item_table is not None:
        entries = replace(entries, facts=replace(entries.facts, item_table=item_table(items, options, notes)))
    if options.cell_table is not None:
        entries = with_cell_table(entries, items, rows, options, notes)
    if options.unobserved is not None:
        entries = with_unobserved(entries, items, rows, options, notes)

    facts = entries.facts
    of_lines = [key for key in options.cell_feature if not matches(list(facts.cell_features), key)]
    for role, key in _row_columns(rows, facts, options):
        if (found := rows.facts(role, key)) is None:
            of_lines.append(key)
        else:
            facts = facts.updated(found)
    if facts.owner is not None and facts.time is None:
        raise InputError("A history is an owner's earlier rows, so `owner=` needs `time=` too.")
    if facts.owner is None and facts.person is None:
        facts = replace(facts, person=rows.people(facts))
    for source, at in map(rows.find, of_lines):
        feature = of_sales_lines(source, at, items, facts.time, row_texts(entries.rows), options, notes)
        facts = replace(facts, cell_features={**facts.cell_features, str(source.table.header[at]): feature})
    return replace(entries, facts=facts).noting(*notes)


def _row_columns(rows: RowColumns, facts: Facts, options: Options) -> list[tuple[str, Any]]:
    """The role and the name of each column that describes rows. The options also name those of cells and of items."""
    of_cells = [*facts.cell_features, *options.cell_feature]
    of_items = [] if facts.item_table is None else list(facts.item_table.columns)
    named = [(role, key) for role in ("feature", "category") for key in getattr(options, role)]
    named = [(role, key) for role, key in named if not matches(of_cells if rows.has(key) else of_cells + of_items, key)]
    named += [("feature", head) for head in rows.unnamed()]
    return named + [(role, getattr(options, role)) for role in ROLES if getattr(options, role) not in (None, [])]
