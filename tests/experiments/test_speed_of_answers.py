import pytest

from experiments.speed import answers
from tests.analysis.fits import ROWS, trained


def test_the_answers_are_timed():
    fit = trained("recommended")
    figures = answers.bulk(fit, ROWS, repeats=1) | answers.one_basket(fit, [["0-0", "0-1", "1-0"]] * 20, repeats=1)
    assert figures["bulk_rows"] == len(ROWS)
    assert figures["bulk_over_ease"] == pytest.approx(figures["bulk_seconds"] / figures["ease_seconds"])
    assert figures["one_basket_ms"] > 0
