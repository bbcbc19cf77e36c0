"""Tells ones, counts, ratings and amounts apart, to pick a likelihood."""

import numpy as np

_HIGHEST_RATING = 10


def pick_likelihood(values: np.ndarray) -> tuple[str, int | None, str]:
    """The likelihood for some non-zero values, its trials if it has any, and the reason in words."""
    highest = values.max(initial=1)
    if (values == 1).all():
        return "bernoulli", None, "every value is 1"
    if (values % 1).any():
        return "hurdle-lognormal", None, "some values are fractions"
    # Counts thin out toward their largest value, whereas the top of a scale is well used.
    at_top = (values == highest).sum()
    if highest <= _HIGHEST_RATING and at_top >= max(20, 0.05 * len(values)):
        return "hurdle", int(highest), f"the values look like ratings up to {highest:g}"
    return "hurdle", None, "the values look like counts"


def pick_amount_likelihood(values: np.ndarray, trials: int | None = None) -> tuple[str, int | None, str]:
    """The same for the causes model, whose likelihoods leave out the zero. Given ``trials``, counts are ratings."""
    name, highest, reason = pick_likelihood(values)
    if name == "hurdle" and trials is not None:
        return "ratings", trials, f"the highest rating is {trials}"
    return {"bernoulli": "presence", "hurdle": "ratings" if highest else "counts"}.get(name, "amounts"), highest, reason
