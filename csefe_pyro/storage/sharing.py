"""A fit as it may be handed to others."""

from __future__ import annotations

from dataclasses import replace

from csefe_pyro.inference.record import Record
from csefe_pyro.reading.options import without_chosen_values


def public(record: Record) -> Record:
    """The record without its rows, and without the counts and the options that could give one away."""
    support, reading = record.support and record.support.public(), without_chosen_values(record.reading)
    return replace(record, past=None, training_rows=None, earlier=None, origin=None, support=support, reading=reading)
