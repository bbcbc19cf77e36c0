"""Tells ones, counts, ratings and amounts apart, to pick a likelihood."""

import re

import numpy as np

from csefe_pyro.data.facts import Described

_HIGHEST_RATING = 10
names_ratings = re.compile(r"(?i)rating|stars|^(review)?[ _.]?score$").search
"""Whether a heading says that its values are ratings."""
names_counts = re.compile(
    r"(?i)quantit|qty|abundan|(?<![a-z])(counts?|units|amount|cover|biomass|individuals|freq(uency)?)(?![a-z])|^n$"
    r"|(?-i:[a-z]Count$)"
).search
"""Whether a heading says that its values are quantities."""


def holds_choices(data: Described) -> bool:
    """Whether no row has more than one item, and the rows have facts that could say which."""
    return np.diff(data.matrix.indptr).max(initial=0) == 1 and data.facts.of_rows


def pick_likelihood(values: np.ndarray, trials: int | None = None, heading: str = "") -> tuple[str, int | None, str]:
    """The default model's likelihood for some non-zero values, its trials if it has any, and the reason in words.

    Given ``trials``, counts are ratings. Otherwise they are only if their ``heading`` says so, or says nothing.
    """
    highest = values.max(initial=1)
    if values.min(initial=0) < 0:
        return "normal", None, "some values are negative"
    if (values == 1).all():
        return "presence", None, "every value is 1"
    if (values % 1).any():
        return "amounts", None, "some values are fractions"
    if trials is not None:
        return "ratings", trials, f"the highest rating is {trials}"
    # Counts thin out toward their largest value, whereas the top of a scale is well used.
    if highest <= _HIGHEST_RATING and (values == highest).sum() >= max(20, 0.05 * len(values)):
        if names_ratings(heading) or (heading.casefold() in ("", "value") and highest > 2):
            return "ratings", int(highest), f"the values look like ratings up to {highest:g}"
        return "counts", None, "nothing says that the values are ratings, as `likelihood='ratings'` would"
    return "counts", None, "the values look like counts"
