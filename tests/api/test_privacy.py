"""Nothing that only one row or one person holds, but an item's label, is in a saved run, a pickle or the page."""

import base64
import copy
import json
import pickle
import re

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import csefe_pyro as cs
from csefe_pyro.data.facts import Facts
from csefe_pyro.data.scales import RARE, scales_of
from csefe_pyro.data.support import Support
from tests.shop import QUICK, read, sales

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def shop(seed):
    """Sales, a table of the customers, and a coupon for each customer and product. Private texts start with zq."""
    rng, lines = np.random.default_rng(seed), sales(seed=seed)
    lines["customer"] = "zq-id-" + lines["customer"].astype(str)
    first, own = lines["customer"].iloc[0], lines.drop_duplicates("order")
    lines = pd.concat([lines, own.sample(1, random_state=seed).assign(product=77)])
    lines = pd.concat([lines, own[own["customer"] == first].assign(product=88)])
    people = pd.DataFrame({"customer": lines["customer"].unique()})
    codes = people.index.astype(str)
    people = people.assign(
        contact="zq" + codes + "@example.test",
        Nachname="zq-name-" + codes,
        card=rng.integers(10**11, 10**12, 12),
        job=rng.permutation(["cook"] * 5 + ["clerk"] * 5 + ["zq-pilot", "zq-judge"]),
        income=np.append(rng.choice(900, 11, replace=False) * 100 + 20_037.0, 7_654_321.5),
    )
    coupons = people[["customer"]].merge(pd.DataFrame({"product": [11, 12]}), how="cross")
    return lines, people, coupons.assign(coupon=np.where(coupons["customer"] == first, "zq-gift", ["a", "b"] * 12))


def numbers_in(text):
    return set(map(float, re.findall(r"(?<![\w.])\d+(?:\.\d+)?", re.sub(r"(?<=\d),(?=\d{3})", "", text))))


@pytest.mark.parametrize(("seed", "options"), [(0, {}), (1, {"owner": None}), (2, {"feature": ["contact", "income"]})])
def test_what_one_row_or_one_person_holds_stays_in_the_data(tmp_path, seed, options):
    lines, people, coupons = shop(seed)
    data = read(lines, row_table=people, cell_table=coupons, **options)
    fit = cs.fit(data, out=tmp_path, **QUICK)
    fit.report(data, tmp_path / "page.html", targets=20, draws=50)
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    pictures = "".join(base64.b64decode(each).decode() for each in re.findall(r'base64,([^"]+)"', page))
    page = re.sub(r'base64,[^"]+', "", page) + " ".join(re.findall(r">([^<]+)</text>", pictures))
    runs = [json.dumps(json.loads(path.read_text())["run"]) for path in tmp_path.rglob("run.json")]
    tensors = [safetensors.numpy.load_file(path) for path in tmp_path.rglob("*.safetensors")]
    private = {*people["income"], *people["card"], *data.facts.time}
    assert len(runs) == 2 and "income" in page and "income" in runs[0]
    for text in [page, *runs]:
        assert not re.findall("zq.*", text)
        assert not numbers_in(text) & private
    assert not any(np.isin(each, list(private)).any() for some in tensors for each in some.values())
    pickled = pickle.dumps(fit)
    assert not re.search(rb"zq-(id|name|pilot|judge|gift)|@example", pickled)

    pairs = lines.merge(lines, on=["order", "customer"]).groupby(["product_x", "product_y"])["customer"]
    true = pairs.agg(["size", "nunique"]).rename_axis(["item", "other"])
    assert fit.together(top=None, min_support=1)["support"].to_dict().items() <= true["size"].to_dict().items()
    for shared in [cs.load(tmp_path), cs.load(tmp_path / "checkpoint"), pickle.loads(pickled)]:
        support, items = shared.record.support, shared.model.items
        found = {(items[a], items[b]): count for (a, b), count in support.pairs().todok().items()}
        assert found == true.query("nunique > 1 and item != other")["size"].to_dict()
        assert support.owners is None or support.owners.counts.min() > 1
    assert copy.deepcopy(fit).record.training_rows is not None


@pytest.mark.parametrize("seed", range(20))
def test_no_level_is_a_value_that_one_person_holds(seed):
    rng = np.random.default_rng(seed)
    count = int(rng.integers(2, 60))
    owner = rng.integers(count, size=rng.integers(2, 300))
    numbers = (rng.lognormal(0, 2, count) * 10.0 ** rng.integers(-2, 6)).round(rng.integers(3)) * rng.choice([1, -1])
    columns = {"x": numbers[owner], "kind": rng.geometric(0.3, count)[owner]}
    texts = {name: column.astype(str).astype(object) for name, column in columns.items()}
    facts = Facts(texts, owner=owner.astype(str).astype(object), categories=frozenset(["kind"]))
    for scale in scales_of(facts, private=True):
        held = pd.Series(owner).groupby(columns[scale.column]).agg(["size", "nunique"])
        levels = [float(level) for level in scale.levels if level != RARE]
        assert not held.query("size < 5 or nunique < 2").index.isin(levels).any()
        assert scale.kind == "category" or (np.diff(levels) > 0).all()
        assert np.allclose(scale.encode(texts[scale.column])[1].sum(1), 1)


def test_a_pair_of_one_owner_stays_theirs_through_a_refresh():
    lines = pd.DataFrame({"order": np.arange(12) // 2, "product": [1, 2] * 6, "customer": "a", "date": "2024-01-01"})
    own, others = (Support.of(read(each)) for each in (lines, lines.assign(customer=lines["order"])))
    assert own.plus(own).counts.tolist() == [12] and not len(own.plus(own).public().counts)
    assert not len(own.plus(own).public().owners.counts) and own.plus(others).public().counts.tolist() == [12]


def test_columns_that_identify_are_features_only_if_they_are_named():
    lines, people, _ = shop(0)
    people = people.assign(first_name=list("abc") * 4, loyalty_no=range(12))
    assert list(read(lines, row_table=people).facts.features) == ["income", "job"]
    assert list(read(lines, row_table=people, feature="first_name").facts.features) == ["first_name"]


def test_a_price_that_one_row_paid_is_not_kept():
    lines = pd.DataFrame([(row, item, 2.0) for row in range(30) for item in "ab"], columns=["row", "item", "price"])
    lines.loc[len(lines)] = 0, "rare", 123.45
    lines["date"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(lines["row"], "D")
    data = cs.Dataset.from_frame(lines, value="none", time="date", cell_feature="price")
    kept = cs.fit(data, dim=2, epochs=1, progress=False).model.state_dict().values()
    assert not any(np.isclose(each.double().exp(), 123.45, atol=0.005).any() for each in kept if each.numel() < 10)
