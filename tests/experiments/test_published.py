import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from experiments.published import files
from experiments.published.__main__ import main
from experiments.published.benchmarks import tables
from experiments.published.protocols import ranked
from tests.simulate import themed_baskets


def run(folder, name):
    flags = ["--epochs=4", f"--out={folder / 'out.json'}"]
    result = CliRunner().invoke(main, [str(folder), name, *flags], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads((folder / "out.json").read_text())[name][0]


def test_recall_is_over_the_whole_row_and_the_ideal_of_ndcg_over_the_top():
    lists = pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1), ("b", 2), ("unasked", 1)])
    wanted = pd.DataFrame({"owner": list("aaabc"), "item": [2, 3, 4, 9, 1]})
    second = 1 / np.log2(3)
    figures = {"recall_at_2": 1 / 9, "standard_error": 1 / 9, "ndcg_at_2": second / (1 + second) / 3}
    assert ranked(lists, wanted, 2) == pytest.approx(figures)


def test_the_original_formats_give_the_plain_tables(tmp_path):
    contents = {
        "dc/DC.json": json.dumps({"train": {"7": [[1, 2], [3]]}, "validate": {"7": [[4]]}}),
        "ml1m/train.txt": "0 4 5\n1 6\n",
        "ml1m/test.txt": "0 6\n1\n",
        **{f"norberg-trees/{kind}{part}_1_trees.csv": "1,0\n" for kind in "XY" for part in "tv"},
    }
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    dc = files.sequences(tmp_path, "dc")
    assert dc.to_numpy()[:, 1:].tolist() == [[0, 1, "train"], [0, 2, "train"], [1, 3, "train"], [0, 4, "valid"]]
    assert dc["owner"].nunique() == 2
    assert [part.to_numpy().tolist() for part in files.baskets(tmp_path, "ml1m")] == [
        [[0, 4], [0, 5], [1, 6]],
        [[0, 6]],
    ]
    assert list(files.community(tmp_path, "norberg-trees")[1]) == ["x1", "x2", "sp1", "sp2"]


def test_the_table_marks_only_leads_beyond_their_error_and_shows_where_we_lose():
    shown = tables(
        {
            "instacart-ordered": [{"cross_entropy": 3.45, "standard_error": 0.01}],
            "tms": [{"recall_at_10": 0.52, "standard_error": 0.01}],
            "dc": [{"recall_at_10": 0.47, "standard_error": 0.01}],
            "ml1m": [{"recall_at_20": recall, "standard_error": 0.003} for recall in (0.28, 0.288)],
            "norberg-trees": [{"auc": 0.8, "regression_auc": 0.7}],
        }
    )
    for cells in [
        "3.450 ± 0.010 | **3.420**",
        "**0.520** ± 0.010 | 0.498",
        "0.470 ± 0.010 | 0.466",
        "0.284 ± 0.005 | 0.280",
    ]:
        assert f"| {cells}" in shown["published"]
    assert "Norberg" not in shown["published"] and "| 0.800 | 0.700 |" in shown["new sites"]


def test_the_protocols_on_baskets_find_the_themes(tmp_path):
    lines = themed_baskets(600, size=5).to_frame()
    for name, test in {"ml1m": ~lines["row"].duplicated(), "instacart": lines["row"] < 30}.items():
        lines[test].to_csv(tmp_path / f"{name}-test.csv.gz")
        lines[~test].to_csv(tmp_path / f"{name}-train.csv.gz")
    figures = run(tmp_path, "ml1m")
    assert 0 < figures["ndcg_at_20"] < figures["recall_at_20"]
    assert 0 < run(tmp_path, "instacart")["cross_entropy"] < np.log(lines["item"].nunique() - 4)


def test_the_protocols_that_show_nothing_find_habits_and_habitats(tmp_path):
    lines = [(owner, step, item, "train") for owner in range(120) for step in range(4) for item in (owner % 30, 30)]
    lines = pd.DataFrame(lines, columns=["owner", "step", "item", "part"])
    lines.assign(part=np.array(["train", "train", "valid", "test"])[lines["owner"] // 30]).to_csv(
        tmp_path / "dc.csv.gz"
    )
    figures = run(tmp_path, "dc")
    assert (figures["recall_at_10"], figures["popularity_recall_at_10"]) == pytest.approx((1, 0.5 + 9 / 60))

    sites = pd.DataFrame({"x1": np.linspace(0, 1, 200)}).rename_axis("site")
    sites = sites.assign(**{f"sp{n}": (sites["x1"] > n / 5).astype(int) for n in range(1, 4)})
    for part, some in {"train": sites[::2], "test": sites[1::2]}.items():
        some.to_csv(tmp_path / f"norberg-trees-{part}.csv.gz")
    figures = run(tmp_path, "norberg-trees")
    assert min(figures["auc"], figures["regression_auc"]) > 0.95


def test_the_protocols_on_ordered_rows_find_what_follows(tmp_path):
    rows = [[(row + step) % 40 for step in range(6)] for row in range(400)]
    (tmp_path / "beauty").mkdir()
    (tmp_path / "beauty/Beauty.txt").write_text(
        "".join(f"{at} {' '.join(map(str, row))}\n" for at, row in enumerate(rows))
    )
    lines = files.ordered(tmp_path, "beauty")
    for part in ("train", "test"):
        lines.to_csv(tmp_path / f"instacart-{part}.csv.gz", index=False)
    assert run(tmp_path, "beauty")["recall_at_10"] > 0.9
    assert 0 < run(tmp_path, "instacart-ordered")["cross_entropy"] < 1
