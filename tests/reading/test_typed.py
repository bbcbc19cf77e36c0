"""Workbooks and Parquet keep their types, and times are read without a guess."""

from datetime import date, datetime, time
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import csefe_pyro as cs
from csefe_pyro.data.scales import dates_of
from tests.data.helpers import cells, refusal, unobserved, write


def workbook(folder, lines):
    book = openpyxl.Workbook()
    for line in lines:
        book.active.append(line)
    book.save(folder / "a.xlsx")
    return folder / "a.xlsx"


def test_a_number_in_a_sheet_is_that_number_beside_a_decimal_comma(tmp_path):
    path = workbook(tmp_path, [["row", "item", "value", "x"], [1, "007", 1.125, 1.125], [2, 7, "2,5", "2,5"]])
    data = cs.read(path, feature="x")
    assert cells(data) == {("1", "007"): 1.125, ("2", "7"): 2.5}
    assert data.facts.features["x"].tolist() == ["1.125", "2.5"]


@pytest.mark.parametrize("error", ["#N/A", "#DIV/0!"])
def test_an_error_in_a_sheet_is_missing_and_not_zero(tmp_path, error):
    path = workbook(tmp_path, [["site", "oak", "ash"], ["n", None, 1], ["s", 2, error]])
    assert "missing at line 3 of a.xlsx (row 's', item 'ash')" in refusal(cs.read, path, layout="wide")
    assert unobserved(cs.read(path, layout="wide", missing="unobserved")) == {("s", "ash")}
    assert "missing at line 2" in refusal(cs.read, workbook(tmp_path, [["row", "item", "value"], [1, "a", error]]))


def test_a_date_in_a_sheet_matches_its_text_and_needs_no_format(tmp_path):
    lines = [
        ["row", "item", "day", "clock"],
        [1, "a", date(2024, 1, 5), time(8, 15)],
        [2, "b", datetime(2024, 1, 6), None],
    ]
    path, weather = workbook(tmp_path, lines), write(tmp_path, "day,rain\n2024-01-06,3\n2024-01-05,0\n")
    assert cells(cs.read(path, value="none", where={"day": "2024-01-05"})) == {("1", "a"): 1}
    assert cs.read(path, value="none", row_table=weather).facts.features["rain"].tolist() == ["0", "3"]
    data = cs.read(path, time=["day", "clock"], time_format="%d/%m/%Y %H:%M")
    assert list(map(str, dates_of(data.facts.time))) == ["2024-01-05 08:15:00", "2024-01-06 00:00:00"]


def test_parquet_keeps_large_keys_apart_and_its_bytes_are_text(tmp_path):
    columns = {
        "row": [2**53 + 1, 2**53, None],
        "item": [b"tea", "café".encode(), b"tea"],
        "value": [Decimal("1.125")] * 3,
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    assert cells(cs.read(tmp_path / "a.parquet", missing="drop")) == {(2**53 + 1, "tea"): 1.125, (2**53, "café"): 1.125}
    assert "not text" in refusal(cs.Dataset.from_frame, pa.table({"row": [1], "item": [b"\xff"]}))


def days(stamps, time_format=None):
    frame = pd.DataFrame({"row": range(len(stamps)), "item": "a", "when": stamps})
    return cs.Dataset.from_frame(frame, time="when", time_format=time_format).facts.time


@pytest.mark.parametrize(("unit", "day"), [("weeks", 1 / 7), ("days", 1), ("seconds", 86_400), ("nanoseconds", 864e11)])
def test_units_of_time(unit, day):
    np.testing.assert_allclose(days([14_000 * day], unit), [14_000])


def test_a_time_without_a_zone_does_not_take_that_of_the_line_before():
    np.testing.assert_allclose(days(["1970-01-01T12:00+06:00", "1970-01-01T12:00"]), [0.25, 0.5])


def test_no_format_guesses():
    assert "takes a format" in refusal(days, ["03/04/2020"], "mixed")
    assert "'now'" in refusal(days, ["now"], "%d/%m/%Y")


def test_a_number_is_not_forced_into_a_date():
    assert "`time_format='seconds'`" in refusal(days, [1_704_448_800], "milliseconds")
    assert "'2024.5'" in refusal(days, ["2024.5"])
    assert "seconds" not in refusal(days, [202401]) and days([202401], "%Y%m").tolist() == [19_723]


def test_a_spreadsheets_number_for_a_date():
    assert "`time_format='spreadsheet'`" in refusal(days, [45296])
    assert str(dates_of(days([45296.5], "spreadsheet"))[0]) == "2024-01-05 12:00:00"
