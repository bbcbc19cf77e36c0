"""Refuses the questions that have a meaning only where each item is present or absent on its own."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from csefe_pyro.errors import InputError
from csefe_pyro.model.base import Model

Question = TypeVar("Question", bound=Callable[..., Any])


def check_presence(model: Model, question: str) -> None:
    """Refuses a question, and says what can be asked in its place."""
    if model.of_presence:
        return
    if model.likelihood.is_real:
        why, others = "every item has a value, of which zero is just one", "complete, explain, similar and evaluate"
    elif model.window is None:
        why, others = "each row is a choice of one item of many", "predict, effects and evaluate"
    else:
        why, others = "each position holds one item of many", "complete, explain, similar and evaluate"
    raise InputError(f"{question} is about which items a row has or lacks, but in this run {why}. It answers {others}.")


def of_presence(question: Question) -> Question:
    """Marks a function whose first argument is a fit, or several."""

    @wraps(question)
    def checked(*args: Any, **kwargs: Any) -> Any:
        first = args[0] if args else kwargs.get("fit", kwargs.get("fits"))
        for fit in first if isinstance(first, list | tuple) else [first]:
            if isinstance(model := getattr(fit, "model", None), Model):
                check_presence(model, question.__name__)
        return question(*args, **kwargs)

    return cast(Question, checked)
