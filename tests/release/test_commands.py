"""A user's shell script for release 0.1.0: every flag of every command. Later releases run it unchanged."""

import json
import shlex
import shutil
from collections import defaultdict

import pytest
from click.testing import CliRunner

import csefe_pyro as cs
from csefe_pyro.cli import main
from tests.release import parts
from tests.release.freeze import FROZEN
from tests.release.test_interface import RELEASED

READING = """--layout long --row row --item item --value value --sep , --header --decimal . --encoding utf-8
    --duplicates sum --negative drop --missing drop --uncounted 1 --names names.csv
    --min-value 1 --shift 0 --cap 3 --presence --min-item-rows 1 --min-row-items 2"""
# Of two opposite flags the later holds, so each of these is given before the flag that undoes it.
FILE = f"--no-header {READING}"
TRAINING = """--preset paper --dim 3 --likelihood binomial --trials 3 --prior constrained --beta 2 --penalty 2
    --pooling 0.5 --no-size-effect --size-effect --context-values log --guide tilted --objective elbo --particles 2
    --baseline leave-one-out --zero-weight 0.5 --max-zeros 5 --batch-pairs 4000 --learning-rate 0.01
    --valid rows.csv --patience 2 --seed 1 --device cpu"""
OWN = """--device cpu --model parts.py:Softened --prior parts.py:CommonFirst --likelihood parts.py:Failures
    --guide parts.py:Weighing"""
TITLES = "--names names.csv --encoding utf-8"
SCORING, SAMPLING = "--ranking --zero-weight 1 --draws 8", "--targets 10 --draws 50 --seed 1"
FITTED = "dim likelihood guide epochs notes cpu_seconds rows_per_cpu_second out"
# Each line, and the keys of its JSON, or of each record in it.
SCRIPT = {
    "demo --epochs 1 --seed 1 --device cpu --out demo": "held_out ranking similar complete explain",
    f"inspect rows.csv {FILE}": "rows items nonzeros total shortest_row mean_row longest_row likelihood notes",
    "fit rows.csv --out default --epochs 1": FITTED,
    f"fit rows.csv --out run --overwrite --epochs 1 {FILE} {TRAINING}": f"{FITTED} prior beta pi",
    f"fit rows.csv --out run --resume --epochs 2 {FILE} {TRAINING}": FITTED,
    "fit rows.csv --out warm --warm-start run --epochs 1": FITTED,
    f"tune rows.csv --out run --overwrite --seconds 0.001 --measure recall_at_10 --epochs 1 {FILE} {TRAINING}": (
        "best trials"
    ),
    f"evaluate own rows.csv {SCORING} {FILE} {OWN}": "log_likelihood standard_error recall_at_10 mrr",
    f"compare default own --on rows.csv {SCORING} {FILE} {OWN}": (
        "measure run value standard_error difference difference_error"
    ),
    f"similar own Apples --top 2 --by alpha {TITLES} {OWN}": "item id similarity",
    "similar default a0": "item similarity",
    f"pairs own --top 2 --repel {TITLES} {OWN}": "item other score",
    "pairs default": "item other score",
    f"complete own a0=2 a1 --top 2 {TITLES} {OWN}": "item probability",
    "complete default a0 a1": "item probability",
    f"explain own a0 a1=2 --target a2 --value 1 --show-guide {TITLES} {OWN}": "item probability guide",
    "explain default a0 a1 --target a2": "item probability error prior score",
    f"export own vectors.txt --by alpha --space + --overwrite {TITLES} {OWN}": "out items",
    f"diagnose own rows.csv {SAMPLING} {FILE} {OWN}": "gap prior_gap calibration warnings notes",
    f"report own rows.csv --out page.html --overwrite {SAMPLING} {FILE} {OWN}": "out warnings",
}


def csefe(line):
    return CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)


def test_the_script_runs(valid, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(parts.__file__, "parts.py")
    shutil.copy(FROZEN / "valid.csv", "rows.csv")
    (tmp_path / "names.csv").write_text("a0,Apples\na1,Apricots\n", encoding="utf-8")
    cs.Fit(parts.Softened(valid.items, 3, parts.Failures(), parts.CommonFirst()), parts.Weighing()).save("own")
    few_trips = cs.trips().take(range(60))
    monkeypatch.setattr(cs, "trips", lambda: few_trips)
    for line, keys in SCRIPT.items():
        result = csefe(f"{line} --json")
        assert result.exit_code == 0, (line, result.output)
        value = json.loads(result.stdout)
        assert set(keys.split()) <= set(value[0] if isinstance(value, list) else value), line


def test_the_script_uses_every_flag_of_every_command():
    used = defaultdict(lambda: {"--json"})
    for line in SCRIPT:
        used[line.split()[0]].update(line.split())
    unused = {name: set(command["flags"]) - used[name] for name, command in RELEASED["commands"].items()}
    assert not any(unused.values()), unused


@pytest.mark.parametrize(("line", "status"), [("-h", 0), ("fit --help", 0), ("inspect nowhere.csv", 1), ("fit -z", 2)])
def test_exit_statuses(line, status):
    assert csefe(line).exit_code == status
