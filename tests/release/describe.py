"""A fit's answers as JSON values, for ``freeze.py`` to store and the tests to compare."""

BASKET = {"a0": 2, "a1": 1, "b2": 1}
LONG_BASKET = [f"{theme}{item}" for theme in "abcd" for item in range(4)][:-2]


def answers(fit, rows):
    """By question, a dict from column to a dict from label to figure."""
    frames = {
        "similar": fit.similar("a0", None),
        "similar by alpha": fit.similar("a0", None, by="alpha"),
        "explain": fit.explain(BASKET, "a2"),
        "explain a value": fit.explain(BASKET, "a2", value=2, guide=True),
        "explain a long row": fit.explain(LONG_BASKET, "d3"),
        "complete": fit.complete(BASKET, None, open=False),
        "evaluate": fit.evaluate(rows, zero_weight=0.5).to_frame("figure"),
    }
    return {
        question: {column: {str(label): float(x) for label, x in frame[column].items()} for column in frame}
        for question, frame in frames.items()
    }
