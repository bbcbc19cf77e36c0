import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

import csefe_pyro as cs
from csefe_pyro.cli import main
from tests.simulate import themed_baskets


def csefe(*words, status=0):
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout, parse_constant=pytest.fail) if "--json" in words and not status else result


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A till export and its sibling, and a run trained on the first."""
    folder = tmp_path_factory.mktemp("cli")
    for name, seed in [("train", 0), ("test", 1)]:
        frame = themed_baskets(150, themes=4, size=5, seed=seed).to_frame()
        frame.set_axis(["Receipt", "SKU", "Qty"], axis=1).to_csv(folder / f"{name}.csv", sep="|", index=False)
    (folder / "names.csv").write_text("0-0,Tea\n0-1,Milk\n")
    flags = ["--sep", "|", "--row", "Receipt", "--item", "SKU", "--value", "Qty"]
    training = ["--cap", 2, "--dim", 4, "--epochs", 2, "--beta", "inf", "--json"]
    return folder, flags, csefe("fit", folder / "train.csv", *flags, *training, "--out", folder / "run")


def test_inspect_counts_the_file_before_its_filters(files):
    folder, flags, _ = files
    facts = csefe("inspect", folder / "train.csv", *flags, "--presence", "--json")
    data = themed_baskets(150, themes=4, size=5)
    assert [facts[key] for key in ("rows", "items", "nonzeros", "total")] == [
        150,
        20,
        data.matrix.nnz,
        data.matrix.sum(),
    ]
    assert (facts["prepared_total"], facts["likelihood"]) == (data.matrix.nnz, "presence")


def test_fit_reports_its_work(files):
    facts = files[2]
    assert (facts["epochs"], facts["beta"]) == (2, "inf")
    assert facts["rows_per_cpu_second"] == pytest.approx(300 / facts["cpu_seconds"])


def test_evaluate_and_compare_read_a_sibling_file_with_no_flags(files):
    folder = files[0]
    figures = csefe("evaluate", folder / "run", folder / "test.csv", "--ranking", "--json")
    data = cs.read(folder / "test.csv", sep="|", row="Receipt", item="SKU", value="Qty", cap=2)
    assert figures == cs.load(folder / "run").evaluate(data, ranking=True).to_dict()
    csefe("fit", folder / "test.csv", "--warm-start", folder / "run", "--epochs", 1, "--out", folder / "warm")
    first, second = csefe("compare", folder / "run", folder / "warm", "--on", folder / "test.csv", "--json")
    assert first["value"] == figures["log_likelihood"]
    assert second["difference"] == pytest.approx(second["value"] - first["value"])


def test_evaluate_says_what_it_did_to_the_file(files):
    above = (themed_baskets(150, themes=4, size=5, seed=1).matrix.data > 2).sum()
    said = csefe("evaluate", files[0] / "run", files[0] / "test.csv", "--draws", 2).stderr
    assert f"Capped {above} values at 2." in said


def test_runs_with_different_custom_priors_are_compared(files):
    folder, flags, _ = files
    kinds = "".join(f"class {name}(cs.ConstrainedBernoulliPrior): pass\n" for name in "AB")
    (folder / "mine.py").write_text(f"import csefe_pyro as cs\n{kinds}")
    priors = {name: ["--prior", f"{folder}/mine.py:{name}"] for name in "AB"}
    for name, prior in priors.items():
        csefe("fit", folder / "train.csv", *flags, *prior, "--epochs", 1, "--out", folder / name)
    words = ["compare", folder / "A", folder / "B", "--on", folder / "test.csv", *priors["A"], *priors["B"]]
    assert [line["difference"] for line in csefe(*words, "--draws", 2, "--json")] == [0, 0]


def test_questions_match_the_library(files):
    run, fit = files[0] / "run", cs.load(files[0] / "run")
    for words, answer in [
        (["similar", run, "0-0", "--top", 3, "--by", "alpha"], fit.similar("0-0", 3, by="alpha")),
        (["complete", run, "0-0=2", "1-1"], fit.complete({"0-0": 2, "1-1": 1})),
        (
            ["explain", run, "0-0", "1-1", "--target", "0-1", "--show-guide"],
            fit.explain(["0-0", "1-1"], "0-1", guide=True),
        ),
        (["pairs", run, "--repel"], fit.pairs(repel=True)),
    ]:
        assert csefe(*words, "--json") == answer.reset_index().to_dict("records")
        assert str(answer.reset_index()["item"][0]) in csefe(*words).stdout.splitlines()[1]


def test_titles_stand_in_for_labels(files):
    folder = files[0]
    lines = csefe(
        "explain", folder / "run", "Tea", "1-1", "--target", "Milk", "--names", folder / "names.csv", "--json"
    )
    assert {line["item"]: line["id"] for line in lines} == {"Tea": "0-0", "1-1": "1-1"}


def test_a_new_process_gives_the_same_answer(files):
    words = ["complete", str(files[0] / "run"), "0-0", "1-1", "--json"]
    result = subprocess.run([sys.executable, "-m", "csefe_pyro", *words], capture_output=True, text=True, check=True)
    assert json.loads(result.stdout) == csefe(*words)
    assert result.stderr == ""


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("inspect {}/missing.csv", "missing.csv"),
        ("similar {}/nowhere 0-0", "no run in"),
        ("complete {}/run 0-0 tea", "Unknown item 'tea'"),
        ("export {0}/run {0}/train.csv", "--overwrite"),
        ("export {0}/run {0}/no/folder.npz", "no folder"),
        ("fit {0}/train.csv --warm-start {0}/run --out {0}/run", "already holds a run"),
        ("fit {0}/train.csv --out {0}/new", "--"),
    ],
)
def test_a_mistake_gives_one_message(files, words, message):
    result = csefe(*words.format(files[0]).split(), "--json", status=1)
    assert result.stdout == ""
    assert result.stderr.count("Error: ") == 1
    assert message in result.stderr
    assert not (files[0] / "new").exists()


def test_help_groups_the_flags_and_loads_no_heavy_library():
    assert all(f"\n{title}:\n" in csefe("fit", "--help").stdout for title in ("Reading", "The model", "Training"))
    assert "\nOptions:\n  --out DIR" in csefe("fit", "--help").stdout
    script = "import sys, csefe_pyro.cli; print({'torch', 'pandas', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_the_demo_scores_two_models_and_ends_with_answers(monkeypatch):
    trips = cs.trips().take(range(0, 20_000, 20))
    monkeypatch.setattr(cs, "trips", lambda: trips, raising=False)
    result = csefe("demo", "--epochs", 1, "--json")
    assert [len(part) for part in result.values()] == [2, 2, 5, 5, 4]
    assert list(result)[-2:] == ["complete", "explain"]
