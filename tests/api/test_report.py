import base64
import re
import warnings
from html import unescape
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest

import csefe_pyro as cs
from experiments.explanations.planted import planted
from tests.simulate import scrambled

LABELS = ["<script>alert(1)</script>", '"><img src=x>', r"$\bad$ & co", "茶\x07"]
DATA = cs.Dataset.from_baskets({"<i>row</i>": LABELS, "other": LABELS[:2]})


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href") and value[0] != "#"]

    def handle_data(self, text):
        self.text += text


@pytest.fixture(scope="module")
def fit():
    fit = cs.Fit(scrambled(cs.CSEFE(DATA.items, 3)), cs.BinningGuide())
    fit.notes, fit.finished = ["<script>note</script>"], False
    return fit


def test_the_page_is_self_contained_keeps_labels_as_text_and_repeats(fit, tmp_path):
    path = tmp_path / "page.html"
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        diagnosis = fit.report(DATA, path, show_row=True)
    page = Page(path)
    assert not page.tags & {"script", "link", "i"}
    assert all(
        text in page.text for text in ["<script>note</script>", "<i>row</i>", diagnosis.warnings["not_converged"]]
    )
    assert [source.partition(",")[0] for source in page.sources] == ["data:image/svg+xml;base64"] * 8
    pictures = [ElementTree.fromstring(base64.b64decode(source.partition(",")[2])) for source in page.sources]
    drawn = "".join(pictures[2].itertext())
    assert all(label.rstrip("\x07") in drawn for label in LABELS)

    first = path.read_bytes()
    path.write_text("old")
    fit.report(DATA, path, overwrite=True, show_row=True)
    assert path.read_bytes() == first


def test_the_page_shows_no_ones_row_unasked(fit, tmp_path):
    fit.report(DATA, tmp_path / "page.html", draws=50)
    page = Page(tmp_path / "page.html")
    assert "<i>row</i>" not in page.text and "One item of row" not in page.text and len(page.sources) == 7


def test_the_page_leads_with_what_was_planted(tmp_path):
    rows = planted(2500, 6, seed=0).to_frame()
    rows["item"] = rows["item"].replace({"caller": LABELS[0], "rival": LABELS[1]})
    rows["<b>shop</b>"] = np.where(rows["row"].isin(rows["row"][rows["item"] == "stopper"]), "<u>north</u>", "south")
    train, _, test = cs.Dataset.from_frame(rows, feature=["<b>shop</b>"]).split(valid=0, test=0.04)
    fit = cs.fit(train, dim=8, epochs=8, progress=False)
    fit.report(test, tmp_path / "page.html", targets=20, draws=50)
    page, html = Page(tmp_path / "page.html"), (tmp_path / "page.html").read_text("utf-8")
    assert not page.tags & {"script", "b", "u"}
    parts = [unescape(re.sub("<.*?>", "|", part)) for part in html.split("<h2")[1:]]
    together, avoids, substitutes, themes, shop, baselines = parts[:6]
    both = ((train.matrix[:, train.items.get_indexer([LABELS[0], "called"])] > 0).sum(1) == 2).sum()
    assert f"|{LABELS[0]}|" in together and f"|{both}|" in together
    assert LABELS[1] in avoids and LABELS[1] in substitutes and "called by twins" in themes
    assert "|stopper||<u>north</u>|" in shop
    assert f"{fit.evaluate(test, ranking=True).popularity_recall_at_10:.1%}" in baselines
    assert "trained on many of these rows" not in page.text and not re.search(r"\de-\d\d", page.text)


def test_a_fit_with_nothing_to_infer_is_reported_on_rows_of_one_item(tmp_path):
    fit = cs.Fit(cs.CSEFE(DATA.items, 1, cs.Bernoulli(), cs.NoSelection()))
    fit.report(cs.Dataset.from_baskets([LABELS[:1]]), tmp_path / "page.html", show_row=True)
    page = Page(tmp_path / "page.html")
    assert len(page.sources) == 7
    assert "No warnings." in page.text


@pytest.mark.parametrize(
    ("name", "message"), [("kept", "`overwrite=True`"), ("", "is a folder"), ("no/page", "no folder")]
)
def test_a_bad_path_is_refused_and_nothing_is_lost(fit, tmp_path, name, message):
    (tmp_path / "kept").write_text("mine")
    with pytest.raises(cs.InputError, match=message):
        fit.report(DATA, tmp_path / name)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("kept", "mine")]
