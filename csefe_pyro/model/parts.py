"""What every part of a model or a guide has: its settings, its priors, and how they change with the question."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from pyro.nn import PyroParam, PyroSample
from torch import Tensor, nn
from torch.distributions import Distribution, Transform
from torch.distributions.transforms import _InverseTransform

from csefe_pyro.batching.batch import Batch
from csefe_pyro.batching.contexts import Question
from csefe_pyro.distributions.randomness import OwnRandomNumbers
from csefe_pyro.errors import InputError

if TYPE_CHECKING:
    from csefe_pyro.data.dataset import Dataset


class Change(NamedTuple):
    """How a parameter changes in rows that are not finished."""

    precision: float = 2.5
    """Of the normal prior on the change."""
    inherits: bool = True
    """If not, it means something else there, and owes nothing to its value in finished rows."""
    share: float = 1.0
    """A part of a row has this multiple of the changed value."""


class Tuned(NamedTuple):
    """A prior whose scale the data sets."""

    question: Question
    tightness: Tensor
    """What multiplies it, as a view of a buffer."""
    tables: list[Tensor]
    """The parameters by which its tables can be changed."""
    values: list[Tensor]
    """Those tables under the question."""


class _Recorded(type):
    """Keeps a part's constructor arguments, and builds it with random numbers of its own."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        with OwnRandomNumbers(0):
            part = super().__call__(*args, **kwargs)
        constrained = [name for name, value in vars(part).items() if isinstance(value, PyroParam)]
        constrained += [name for child in part.modules() for name in vars(child).get("_pyro_params", ())]
        if constrained:
            raise InputError(
                f"{cls.__name__} has the PyroParam {constrained[0]}, which Pyro's global store would share with other "
                "models. Make it an nn.Parameter, and apply its constraint in forward."
            )
        signature = inspect.signature(part.__init__)
        arguments = signature.bind(*args, **kwargs)
        arguments.apply_defaults()
        settings: dict[str, Any] = {}
        for name, value in arguments.arguments.items():
            keywords = signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
            settings |= value if keywords else {name: value}
        part.__dict__["settings"] = settings
        return part


class Part(nn.Module, metaclass=_Recorded):
    """A module that a saved run can rebuild, from its class and its constructor's arguments.

    Those arguments are kept in ``settings``, and must be numbers, text, lists or other parts. The same
    arguments give the same starting weights. An attribute that is a ``PyroSample`` is a global latent: wherever
    the part is called, it holds that step's draw.
    """

    name: ClassVar[str]
    settings: dict[str, Any]
    bears_on_presence = True
    """Whether its own parameters shape the rates, and so change with the question."""
    is_scale = False
    """Whether its parameters are the scale of a prior, which a refit keeps."""
    tightness: Tensor
    """For each question: what multiplies its priors and its inner parts', if the data may set their scale."""

    def __init__(self) -> None:
        super().__init__()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return super().__call__(*(each.contexts if isinstance(each, Batch) else each for each in args), **kwargs)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.name = cls.__dict__.get("name", cls.__name__)

    def prepare(self, data: Dataset) -> None:
        """Called with the training rows before a new model's first step, to set buffers or starting values."""

    def log_priors(self, batch: Any = None) -> Iterable[Tensor]:
        """Log priors on any parameters, each counted once for the data set. Yours need not take the batch."""
        return ()

    def item_priors(self) -> Iterable[Tensor]:
        """The library's own priors on tables with a line for each item."""
        return ()

    def changes(self) -> dict[Tensor, Change]:
        """How some of its parameters change in rows that are not finished. Any other takes ``Change()``."""
        return {}

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # Distributions among the attributes follow the module to its device and its precision.
        held = {name: value for name, value in vars(self).items() if isinstance(value, Distribution | PyroSample)}
        vars(self).update({name: _mapped(value, fn) for name, value in held.items()})
        return super()._apply(fn, recurse)

    def extra_repr(self) -> str:
        shown = {key: value for key, value in self.settings.items() if isinstance(value, int | float | str | tuple)}
        return ", ".join(f"{key}={value!r}" for key, value in shown.items())


def _mapped(value: Any, fn: Callable[[Tensor], Tensor]) -> Any:
    """A distribution with ``fn`` applied to each tensor inside it. It is a copy if that changes any."""
    if isinstance(value, Tensor):
        return fn(value)
    if isinstance(value, list):
        parts = [_mapped(part, fn) for part in value]
        return value if all(map(operator.is_, parts, value)) else parts
    if not isinstance(value, Distribution | Transform | PyroSample):
        return value
    # A transform caches its inverse, which points back at it.
    cached = isinstance(value, Transform) and not isinstance(value, _InverseTransform)
    held = vars(value) | ({"_inv": None} if cached else {})
    changed = {name: new for name, part in held.items() if (new := _mapped(part, fn)) is not part}
    if not changed:
        return value
    moved = object.__new__(type(value))
    vars(moved).update(held | changed)
    return moved


def overrides(part: Part, method: str) -> bool:
    """Whether a part's method is the researcher's and not the library's."""
    owner = next(each for each in type(part).__mro__ if method in vars(each))
    return method in vars(part) or not owner.__module__.startswith("csefe_pyro.")


def stated_priors(part: Part, batch: Batch) -> Iterable[Tensor]:
    """A part's ``log_priors``, whether or not that takes the batch."""
    return part.log_priors(*[batch.contexts][: part.log_priors.__code__.co_argcount - 1])
