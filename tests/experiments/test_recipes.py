import pandas as pd
import pytest
from click.testing import CliRunner

from csefe_pyro.reading.files import read
from experiments import splits
from experiments.recipes import birds, ebird, journey, movielens, retail
from experiments.recipes.__main__ import main
from tests.data.helpers import cells, refusal, write


def run(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments])


@pytest.fixture
def ratings(tmp_path):
    """Movie 1 has 20 ratings of 3 or more, and movie 2 has 19."""
    lines = [f"{user}\t1\t{3 + user % 3}\t881250949\n" for user in range(20)]
    lines += [f"{user}\t2\t{5 if user < 19 else 2}\t881250949\n" for user in range(30)]
    return write(tmp_path, "".join(lines), "u.data")


def test_movielens_counts_only_the_ratings_it_keeps(ratings):
    data = movielens.load(ratings.parent)
    assert cells(data) == {(str(user), "1"): 1 + user % 3 for user in range(20)}
    assert len(data) == 20 and "not the expected release" in data.notes[-1]


def test_movielens_refuses_half_stars(tmp_path):
    message = refusal(movielens.load, write(tmp_path, "1\t1\t4\t881250949\n1\t2\t3.5\t881250949\n", "u.data"))
    assert "line 2" in message and "grouplens.org" in message


def test_genres_follow_the_items(ratings):
    flags = {1: [1] + [0] * 18, 2: [0] * 17 + [1, 1]}
    text = "".join(f"{movie}|Été|1995||url|{'|'.join(map(str, row))}\n" for movie, row in flags.items())
    write(ratings.parent, text.encode("latin-1"), "u.item")
    assert movielens.genres(ratings, ["2", 1]).tolist() == [flags[2], flags[1]]


@pytest.fixture
def purchases(tmp_path):
    products = [
        (1, "GROCERY", "SOUP"),
        (2, "GROCERY", "SOUP"),
        (3, "FUEL", "FUEL"),
        (4, "MISCELLANEOUS", "COUPON/MISC ITEMS"),
        (5, "GROCERY", None),
        (6, "GROCERY", "TEAS"),
    ]
    lines = [(7, 100, product, 2, "2017-06-30 23:00") for product in range(1, 6)]
    lines += [(7, 100, 6, 0, "2017-06-30 23:00"), (7, 101, 1, 1, "2017-07-01 00:00")]
    lines += [(8, 102, 3, 9000, "2017-02-01 10:00")]
    lines += [(9, trip, 1, 1, "2017-03-01 10:00") for trip in range(49)] + [(9, 0, 6, 1, "2017-03-01 10:00")]
    frame = pd.DataFrame(lines, columns=["household_id", "basket_id", "product_id", "quantity", "when"])
    frame.assign(transaction_timestamp=pd.to_datetime(frame["when"])).to_parquet(tmp_path / "transactions.parquet")
    columns = ["product_id", "department", "product_category"]
    pd.DataFrame(products, columns=columns).to_parquet(tmp_path / "products.parquet")
    return tmp_path


def test_journey_keeps_goods_of_the_half_year_and_short_trips(purchases):
    data = journey.load(purchases)
    assert cells(data) == {((7, 100), "SOUP"): 4} | {((9, trip), "SOUP"): 1 for trip in range(49)}
    assert data.matrix.shape == (50, 1)


def test_birds_are_summed_by_plot_survey_and_species(tmp_path):
    pyreadr = pytest.importorskip("pyreadr")
    seen = [
        ("A", "2019", "Junco hyemalis", "species", 1.0),
        ("A", "2019", "Junco hyemalis oreganus", "subspecies", 2.0),
        ("A", "2019", "Picidae sp.", "family", 1.0),
        ("A", "2020", "Picidae sp.", "family", 1.0),
        ("A", "2020", "Junco hyemalis", "species", 1.0),
        ("B", "2019", "Junco hyemalis", "species", 4.0),
        ("B", "2020", "Corvus corax", "species", 1.0),
    ]
    frame = pd.DataFrame(seen, columns=["plotID", "unique_sample_id", "taxon_name", "taxon_rank", "value"])
    pyreadr.write_rdata(str(tmp_path / "data_bird.rda"), frame, df_name="data_bird")
    data = birds.load(tmp_path, min_surveys=2)
    counts = {("A", "2019"): 3, ("A", "2020"): 1, ("B", "2019"): 4}
    assert cells(data) == {(row, "Junco hyemalis"): count for row, count in counts.items()}
    assert sorted(len(part) for part in data.split(0, 0.3, by="plot")) == [0, 1, 2]


def observation(checklist, count, **changes):
    return {
        "SAMPLING EVENT IDENTIFIER": checklist,
        "COMMON NAME": "Junco",
        "SCIENTIFIC NAME": "Junco hyemalis",
        "CATEGORY": "species",
        "OBSERVATION COUNT": count,
        "GROUP IDENTIFIER": "",
        "ALL SPECIES REPORTED": "1",
        "OBSERVATION DATE": "2010-06-29",
        "LATITUDE": "40.8",
        "LONGITUDE": "-77.9",
        "SPECIES COMMENTS": '"an open quote',
    } | {name.replace("_", " ").upper(): value for name, value in changes.items()}


def ebd(folder, *observations):
    lines = [observations[0].keys(), *(one.values() for one in observations)]
    return write(folder, "".join("\t".join(line) + "\t\n" for line in lines), "ebd.txt")


def test_ebird(tmp_path):
    path = ebd(
        tmp_path,
        observation("S1", "2"),
        observation("S1", "4", category="issf"),
        observation("S1", "1", category="spuh", common_name="gull sp.", scientific_name="Larus sp."),
        observation("S10", "50", group_identifier="G1"),
        observation("S9", "2", group_identifier="G1"),
        observation("S2", "X"),
        observation("S2", "X", common_name="Raven", scientific_name="Corvus corax"),
        observation("S3", "5000"),
        observation("S4", "X"),
        observation("S4", "9", category="issf"),
        observation("S5", "1", all_species_reported="0"),
        observation("S6", "1", observation_date="2010-06-28"),
        observation("S7", "1", observation_date="2015-07-04"),
        observation("S8", "1", longitude="-90"),
    )
    juncos = {"S1": 6, "S9": 2, "S2": 4, "S3": 4, "S4": 9}
    assert cells(ebird.load(path)) == {(row, "Junco"): n for row, n in juncos.items()} | {("S2", "Raven"): 1}
    assert set(ebird.load(path, paper_filters=False).rows) == {*juncos, "S6", "S7", "S8"}


def test_ebird_refusals(tmp_path):
    assert "--no-paper-filters" in refusal(ebird.load, ebd(tmp_path, observation("S1", "1", latitude="9")))
    assert "line 3" in refusal(ebird.load, ebd(tmp_path, observation("S1", "1"), observation("S2", "many")))


def test_the_command_writes_a_file_that_needs_no_flags(purchases):
    out = purchases / "out.csv.gz"
    result = run("journey", purchases, "--out", out)
    assert result.exit_code == 0 and "50 rows" in result.output and "CC0" in result.output
    assert cells(read(out))["7/100", "SOUP"] == 4
    assert cells(read(out, row=["household", "trip"]))[("7", "100"), "SOUP"] == 4
    assert "--overwrite" in run("journey", purchases, "--out", out).output


@pytest.mark.parametrize("recipe", [movielens, journey, birds, ebird, retail])
@pytest.mark.parametrize("name", ["absent", "other.txt"])
def test_a_wrong_file_gets_directions_to_the_right_one(tmp_path, recipe, name):
    if recipe is birds:
        pytest.importorskip("pyreadr")
    write(tmp_path, "not,the\nright,file\n", "other.txt")
    result = run(recipe.__name__.split(".")[-1], tmp_path / name, "--out", tmp_path / "out.csv")
    assert result.exit_code == 1 and recipe.SOURCE in result.output
    assert not (tmp_path / "out.csv").exists()


@pytest.mark.parametrize("columns", [slice(None), slice(0, 5)])
def test_a_personal_ebird_export(tmp_path, columns):
    header = ["Submission ID", "Common Name", "Count", "All Obs Reported", "Duration (Min)", "Scientific Name"]
    seen = [
        ("S1", "Dark-eyed Junco", 2, 1, 30, "Junco hyemalis"),
        ("S1", "Dark-eyed Junco (Slate-colored)", 3, 1, 30, "Junco hyemalis hyemalis/carolinensis"),
        ("S1", "crow sp.", 1, 1, 30, "Corvus sp. (crow sp.)"),
        ("S1", "American/Fish Crow", 1, 1, 30, "Corvus brachyrhynchos/ossifragus"),
        ("S1", "Brewster's Warbler (hybrid)", 1, 1, 30, "Vermivora chrysoptera x cyanoptera (F1 hybrid)"),
        ("S2", "Dark-eyed Junco", "X", 1, 10, "Junco hyemalis"),
        ("S3", "Blue Jay", 1, 0, 5, "Cyanocitta cristata"),
    ]
    path = tmp_path / "MyEBirdData.csv"
    pd.DataFrame(seen, columns=header).iloc[:, columns].to_csv(path, index=False)
    expected = {("S1", "Dark-eyed Junco"): 5, ("S2", "Dark-eyed Junco"): 5}
    assert cells(ebird.load(path)) == cells(read(path, layout="ebird")) == expected
    assert cells(read(path, layout="ebird", uncounted=1, where={"Duration (Min)": 10})) == {
        ("S2", "Dark-eyed Junco"): 1
    }
    direct = read(path, row="Submission ID", item="Common Name")
    assert any("`layout='ebird'`" in note for note in direct.notes)


def invoices(lines):
    columns = ["InvoiceNo", "StockCode", "Quantity", "UnitPrice", "InvoiceDate"]
    frame = pd.DataFrame(lines, columns=columns).astype({"InvoiceDate": "datetime64[s]"})
    return frame.assign(CustomerID=7.0, Country="France", Description="MUG " + frame["StockCode"].astype(str))


def test_the_gifts_are_the_paid_products_of_ordinary_invoices(tmp_path):
    lines = [(1, "10001a", 2, 1.0), (1, "10001A", 3, 1.0), (1, "POST", 1, 9.0), (1, 10002, 1, 0.0), (2, 10003, 4, 1.0)]
    lines += [("C3", 10003, -4, 1.0), *((4, 20000 + n, 1, 1.0) for n in range(101))]
    invoices([(*line, "2011-01-01") for line in lines]).to_excel(tmp_path / "Online Retail.xlsx")
    assert cells(retail.load(tmp_path)) == {("1", "10001A"): 5, ("2", "10003"): 4}


def test_the_splits_hold_each_invoice_once_and_the_seasons_follow_each_other(tmp_path):
    days = pd.date_range("2011-10-06 12:00", periods=40)
    lines = [(n, str(10000 + n + step), 1 + step, 1.0, day) for n, day in enumerate(days) for step in range(2)]
    invoices(lines).to_parquet(file := tmp_path / "retail.parquet")
    CliRunner().invoke(splits.main, [str(tmp_path), "--retail", str(file)], catch_exceptions=False)
    gifts, seasons = (
        [read(tmp_path / f"{name}-{part}.csv.gz") for part in ("train", "valid", "test")]
        for name in ("gifts", "seasons")
    )
    assert [len(part) for part in gifts] == [32, 4, 4] and [len(part) for part in seasons] == [10, 24, 6]
    found = sorted((item, value) for part in gifts for (_, item), value in cells(part).items())
    assert found == sorted(line[1:3] for line in lines)
