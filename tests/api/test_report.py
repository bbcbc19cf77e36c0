import base64
import warnings
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

import csefe_pyro as cs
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
        self.sources += [value for name, value in attributes if name in ("src", "href")]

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
    assert [source.partition(",")[0] for source in page.sources] == ["data:image/svg+xml;base64"] * 7
    pictures = [ElementTree.fromstring(base64.b64decode(source.partition(",")[2])) for source in page.sources]
    drawn = "".join(pictures[1].itertext())
    assert all(label.rstrip("\x07") in drawn for label in LABELS)

    first = path.read_bytes()
    path.write_text("old")
    fit.report(DATA, path, overwrite=True, show_row=True)
    assert path.read_bytes() == first


def test_the_page_shows_no_ones_row_unasked(fit, tmp_path):
    fit.report(DATA, tmp_path / "page.html", draws=50)
    page = Page(tmp_path / "page.html")
    assert "<i>row</i>" not in page.text and "One item of row" not in page.text and len(page.sources) == 6


def test_a_fit_with_nothing_to_infer_is_reported_on_rows_of_one_item(tmp_path):
    fit = cs.Fit(cs.CSEFE(DATA.items, 1, cs.Bernoulli(), cs.NoSelection()))
    fit.report(cs.Dataset.from_baskets([LABELS[:1]]), tmp_path / "page.html", show_row=True)
    page = Page(tmp_path / "page.html")
    assert len(page.sources) == 6
    assert "No warnings." in page.text


@pytest.mark.parametrize(
    ("name", "message"), [("kept", "`overwrite=True`"), ("", "is a folder"), ("no/page", "no folder")]
)
def test_a_bad_path_is_refused_and_nothing_is_lost(fit, tmp_path, name, message):
    (tmp_path / "kept").write_text("mine")
    with pytest.raises(cs.InputError, match=message):
        fit.report(DATA, tmp_path / name)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("kept", "mine")]
