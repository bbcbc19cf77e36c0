import json

from click.testing import CliRunner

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
