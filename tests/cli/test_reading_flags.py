import json

from click.testing import CliRunner

import csefe_pyro as cs
from csefe_pyro.cli import main
from tests.data.helpers import write


def inspect(*arguments):
    return CliRunner().invoke(main, ["inspect", *map(str, arguments), "--json"])


def test_lines_items_and_long_rows_are_left_out(tmp_path):
    lines = ["1,a,Tea,UK", "1,b,Post,UK", "2,a,Tea,FR", "3,a,Tea,DE", "3,c,Jam,DE"]
    path = write(tmp_path, "\n".join(["row,item,title,land", *lines]))
    flags = "--name title --where land=UK --where land=DE --drop-item Post --max-row-items 1"
    facts = json.loads(inspect(path, *flags.split()).stdout)
    assert (facts["rows"], facts["prepared_rows"], facts["prepared_items"]) == (2, 1, 2)
    assert "COL=VALUE" in inspect(path, "--where", "UK").output


def test_a_refusal_names_the_flag_that_settles_it(tmp_path):
    path = write(tmp_path, "species,x,y,family\na,2,3,F\nb,1,0,G\nc,1,0,G\n")
    assert "Pass --transpose if" in inspect(path, "--layout", "wide").output
    facts = json.loads(inspect(path, "--transpose", "--drop-column", "family").stdout)
    assert (facts["rows"], facts["items"]) == (2, 3)


def test_side_tables_take_new_names_and_gaps(tmp_path):
    sales = write(tmp_path, "order,customer,item\n1,2,tea\n2,1,jam\n")
    people, shelf = write(tmp_path, "id,age\n1,30\n2,?\n", "people.csv"), write(tmp_path, "tea,1,2.5\n", "shelf.csv")
    flags = [sales, "--row", "order", "--row-table", people]
    assert "--row-column OLD=NEW" in inspect(*flags).output
    flags += ["--cell-table", shelf, *["--row-column", "id=customer", "--gap", "age=?", "--cell-column", "item"]]
    told = inspect(*flags, *["--cell-column", "order", "--cell-column", "price"]).output
    assert "people.csv on 'customer'" in told and "'age' is missing for 1 row" in told and "'price' as a number" in told


def test_a_run_holds_no_value_of_where_and_asks_for_it_again(tmp_path):
    lines = [f"{row},{item},person{row % 3}" for row in range(9) for item in ("a", "bc"[row % 2])]
    path, run = write(tmp_path, "\n".join(["row,item,who", *lines])), tmp_path / "run"
    cs.fit(cs.read(path, where={"who": ["person1", "person2"]}), epochs=1, device="cpu", progress=False, out=run)
    assert not any(b"person" in file.read_bytes() for file in run.rglob("*") if file.is_file())

    def evaluate(*flags):
        return CliRunner().invoke(main, ["evaluate", str(run), str(path), *flags])

    for refused in [evaluate(), evaluate("--where", "item=a")]:
        assert refused.exit_code and "--where who=VALUE" in refused.output
    assert "Kept 6 of 18 lines" in evaluate("--where", "who=person0").output
    assert evaluate("--where", "who=*").exit_code == 0
