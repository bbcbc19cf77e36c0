"""What priors, likelihoods, guides and models share: their settings, and per-item parameters."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Self

import torch
from pyro.nn import PyroParam, PyroSample
from torch import Tensor, nn
from torch.distributions import Distribution, Transform
from torch.distributions.transforms import _InverseTransform

from csefe_pyro.batching.batch import Batch
from csefe_pyro.distributions.randomness import OwnRandomNumbers
from csefe_pyro.errors import InputError

if TYPE_CHECKING:
    from csefe_pyro.data.dataset import Dataset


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

    def __init__(self) -> None:
        super().__init__()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.name = cls.__dict__.get("name", cls.__name__)

    def prepare(self, data: Dataset) -> None:
        """Called with the training rows before a new model's first step, to set buffers or starting values."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # Distributions among the attributes follow the module to its device and its precision.
        held = {name: value for name, value in vars(self).items() if isinstance(value, Distribution | PyroSample)}
        vars(self).update({name: _mapped(value, fn) for name, value in held.items()})
        return super()._apply(fn, recurse)

    def extra_repr(self) -> str:
        shown = {key: value for key, value in self.settings.items() if isinstance(value, int | float | str | tuple)}
        return ", ".join(f"{key}={value!r}" for key, value in shown.items())


class PerItem(nn.Module):
    """A learned number for each item, or a vector of ``dim``, for use inside a part.

    The model gives it its size, counts its normal prior of spread ``scale`` once for the data set, and
    carries it over to a warm start. With ``around``, the values are offsets from one learned number
    that starts there. Vectors start at small random values, and numbers at zero.
    """

    def __init__(self, dim: int | None = None, *, scale: float = 1.0, around: float | None = None) -> None:
        super().__init__()
        self.scale = scale
        self.table = nn.Parameter(torch.zeros((0,) if dim is None else (0, dim)))
        self.shared = None if around is None else nn.Parameter(torch.tensor(float(around)))

    def of_targets(self, batch: Batch) -> Tensor:
        """(targets,) or (targets, dim)."""
        return self.at(batch, batch.item)

    def of_pools(self, batch: Batch) -> Tensor:
        """(pools, width) or (pools, width, dim). Index it by ``batch.pool``, or use ``batch.dot``."""
        return self.at(batch, batch.pool_items)

    def at(self, batch: Batch, items: Tensor) -> Tensor:
        """The values of any items, given as positions."""
        values = batch.lookup(self.table, items)
        return values if self.shared is None else values + self.shared


def outdated(cls: type, shortcut: str, method: str = "forward") -> bool:
    """Whether a class gets a method from further down its ancestry than the shortcut that stands for it."""
    return shortcut not in next(vars(each) for each in cls.__mro__ if {shortcut, method} & vars(each).keys())


def per_item_modules(module: nn.Module) -> list[PerItem]:
    """The ``PerItem`` parameters anywhere inside a module."""
    return [child for child in module.modules() if isinstance(child, PerItem)]


def allocate(module: nn.Module, items: int, generator: torch.Generator) -> None:
    """Sizes a module's per-item tables, but for those that already have that size."""
    for child in per_item_modules(module):
        if len(child.table) != items:
            start = torch.randn(items, *child.table.shape[1:], generator=generator)
            start = (start * 0.1 * child.scale * (start.dim() > 1)).to(child.table)
            child.table = nn.Parameter(start, child.table.requires_grad)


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
