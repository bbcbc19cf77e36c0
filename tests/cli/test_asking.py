"""The commands that answer for whole files and whole catalogues."""

import json

import pandas as pd
import pytest
from click.testing import CliRunner

import csefe_pyro as cs
from csefe_pyro.cli import main
from tests.analysis.fits import HELD_OUT, ROWS
from tests.cli.test_commands import csefe


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A run on a till export with its short receipts left out, and the next day's export."""
    folder, columns = tmp_path_factory.mktemp("asking"), ["Receipt", "SKU", "Qty"]
    ROWS.to_frame().set_axis(columns, axis=1).to_csv(folder / "train.csv", sep="|", index=False)
    HELD_OUT.take(range(5)).to_frame().set_axis(columns, axis=1).to_csv(folder / "next.csv", sep="|", index=False)
    with (folder / "next.csv").open("a") as file:
        file.write("short|0-0|1\nstrange|new|1\n")
    (folder / "names.csv").write_text("0-0,Tea\n0-1,茶 `top=3`\n", encoding="utf-8")
    (folder / "stock.txt").write_text("Tea\n 1-1\n\n2-2\n3-3\n")
    (folder / "banned.txt").write_text("2-2\n")
    flags = "--sep | --row Receipt --item SKU --value Qty --presence --min-row-items 3 --dim 4 --epochs 2"
    csefe("fit", folder / "train.csv", *flags.split(), "--names", folder / "names.csv", "--out", folder / "run")
    return folder


@pytest.fixture(autouse=True)
def _in_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.parametrize(
    ("line", "options", "columns"),
    [
        ("complete --rows next.csv --open --order lift", {"open": True, "order": "lift"}, "row rank item name"),
        ("explain --rows next.csv --top 2", {"top": 2}, "row target rank item target_name name"),
        ("oddities --rows next.csv", {}, "row rank item name probability present"),
        ("similar --min-support 5", {"min_support": 5}, "query rank item query_name name similarity support"),
        ("callers --min-support 5", {"min_support": 5}, "query rank item query_name name score support"),
        ("together --top 2", {"top": 2}, "item rank other name other_name probability lift support counted"),
    ],
)
def test_a_command_writes_what_python_gives(tmp_path, line, options, columns):
    question, *flags = line.split()
    lists = ["--among", "stock.txt", "--exclude", "banned.txt"]
    counts = csefe(question, "run", *flags, *lists, "--out", tmp_path / "all.parquet", "--json")
    rows = [cs.read("next.csv", sep="|", row="Receipt", item="SKU", value="Qty", presence=True)] * ("--rows" in flags)
    expected = getattr(cs.load("run"), question)(*rows, among=["0-0", "1-1", "3-3"], **options)
    table = pd.read_parquet(tmp_path / "all.parquet")
    assert " ".join(table).startswith(columns)
    assert counts["lines"] == len(expected) > 0
    pd.testing.assert_frame_equal(table[list(expected)], expected.reset_index(drop=True), check_dtype=False)


def test_every_row_is_answered_or_named_whatever_lengths_the_run_trained_on():
    result = csefe("complete", "run", "--rows", "next.csv", "--top", 1)
    assert [line.split()[0] for line in result.stdout.splitlines()] == ["row", *"01234", "short"]
    assert "'new'" in result.stderr and "'strange'" in result.stderr


def test_together_and_substitutes_list_item_and_other():
    (line,) = csefe("together", "run", "Tea", "--top", 1, "--json")
    assert (line["item"], line["id"]) == ("Tea", "0-0")
    assert {"other", "other_id", "probability", "lift", "support"} <= set(line)
    candidates = csefe("substitutes", "run", "Tea", "--json")
    assert {line["item"] for line in candidates} == {"Tea"} and not any(line["clear"] for line in candidates)
    cart, opened, finished = (
        csefe("complete", "run", "Tea", *how, "--json") for how in ([], ["--open"], ["--finished"])
    )
    assert cart == opened != finished


def test_evaluate_sets_the_peers_beside_the_model():
    words = ["evaluate", "run", "next.csv", "--k", 3, "--k", 5, "--open", "--ranking"]
    figures, text = csefe(*words, "--json"), csefe(*words).stdout
    shown = next(line for line in text.splitlines() if line.startswith("recall at 3 ")).split()[3:]
    assert shown.pop(2) == "-"
    assert list(map(float, shown)) == pytest.approx(
        [figures[f"{peer}recall_at_3"] for peer in ("", "popularity_", "ease_")], abs=1e-4
    )
    assert figures["open_calibration"][0]["band"] in text
    assert "ease_mrr" not in csefe(*words, "--no-peers", "--json")


def test_a_title_that_the_terminal_lacks_is_escaped_and_otherwise_left_alone():
    words = ["explain", "run", "0-1", "--target", "Tea"]
    result = CliRunner(charset="cp1252").invoke(main, words, catch_exceptions=False)
    assert "\\u8336 `top=3`" in result.stdout
    result = CliRunner(charset="cp1252").invoke(main, [*words, "--json"], catch_exceptions=False)
    assert json.loads(result.stdout)[0]["item"] == "茶 `top=3`"


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["complete", "run"], 2, "or a file of many"),
        (["complete", "run", "Tea", "--rows", "next.csv"], 2, "or a file of many"),
        (["complete", "run", "Tea", "--among", "nowhere.txt"], 1, "Cannot open nowhere.txt"),
        (["together", "run", "--out", "names.csv"], 1, "--overwrite"),
        (["together", "run", "--out", ""], 1, "is empty"),
        (["report", "run", "next.csv", "--out", ""], 1, "is empty"),
        (["export", "run", ""], 1, "is empty"),
        (["fit", "next.csv", "--warm-start", "run", "--out", ""], 1, "is empty"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(folder, words, status, message):
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    assert message in csefe(*words, status=status).stderr
    assert {path: path.stat().st_mtime_ns for path in folder.rglob("*")} == before
