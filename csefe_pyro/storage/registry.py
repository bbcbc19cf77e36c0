"""Parts by name: those that ship, and a researcher's own as ``FILE.py:CLASS``."""

from __future__ import annotations

import hashlib
import inspect
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from csefe_pyro.errors import InputError
from csefe_pyro.guide.autoregressive import AutoregressiveGuide
from csefe_pyro.guide.base import Guide
from csefe_pyro.guide.binning import BinningGuide
from csefe_pyro.guide.reference import ExactGuide, PriorGuide
from csefe_pyro.guide.tilted import TiltedGuide
from csefe_pyro.model.base import Model
from csefe_pyro.model.caller import Caller
from csefe_pyro.model.categorical import Categorical
from csefe_pyro.model.causes import amounts
from csefe_pyro.model.causes.callers import Callers
from csefe_pyro.model.causes.causes import Causes
from csefe_pyro.model.likelihood import Likelihood
from csefe_pyro.model.normal import Normal
from csefe_pyro.model.paper import likelihoods, priors
from csefe_pyro.model.paper.csefe import CSEFE
from csefe_pyro.model.parts import Part
from csefe_pyro.model.prior import Prior
from csefe_pyro.model.scores import Pooling, Scorer
from csefe_pyro.model.terms import features
from csefe_pyro.model.terms.cells import CellFeatures
from csefe_pyro.model.terms.history import History
from csefe_pyro.model.terms.item_features import ItemFeatures
from csefe_pyro.model.terms.launches import Launches
from csefe_pyro.model.terms.term import Term

_KINDS: dict[str, type[Part]] = {
    "model": Model,
    "prior": Prior,
    "likelihood": Likelihood,
    "guide": Guide,
    "term": Term,
    "caller": Caller,
    "scorer": Scorer,
    "pooling": Pooling,
}
_SHIPPED: list[type[Part]] = [
    CSEFE,
    Causes,
    priors.ConstrainedBernoulliPrior,
    priors.NoSelection,
    priors.AffinityPrior,
    Callers,
    likelihoods.Poisson,
    likelihoods.Binomial,
    likelihoods.Bernoulli,
    likelihoods.NegativeBinomial,
    likelihoods.BetaBinomial,
    likelihoods.Hurdle,
    likelihoods.HurdleLogNormal,
    Categorical,
    Normal,
    amounts.Presence,
    amounts.Counts,
    amounts.Ratings,
    amounts.Amounts,
    features.RowFeatures,
    features.Exposure,
    CellFeatures,
    History,
    Launches,
    ItemFeatures,
    BinningGuide,
    TiltedGuide,
    AutoregressiveGuide,
    PriorGuide,
    ExactGuide,
]


def shipped(kind: str) -> dict[str, type[Part]]:
    """The library's own parts of a kind, by name."""
    return {part.name: part for part in _SHIPPED if issubclass(part, _KINDS[kind])}


def kind_of(part: Part) -> str:
    """Such as ``prior`` or ``guide``."""
    for kind, base in _KINDS.items():
        if isinstance(part, base):
            return kind
    raise InputError(f"{type(part).__name__} is none of the kinds of part: {', '.join(_KINDS)}.")


def find(kind: str, choice: Any) -> type[Part]:
    """The class that a name, a ``FILE.py:CLASS``, a class or an instance stands for."""
    if isinstance(choice, str):
        path, colon, class_name = choice.rpartition(":")
        if not colon:
            if choice not in shipped(kind):
                named = f"one of {', '.join(shipped(kind))} or " if shipped(kind) else ""
                raise InputError(f"The {kind} is {named}FILE.py:CLASS, not {choice!r}.")
            return shipped(kind)[choice]
        choice = _from_file(Path(path).expanduser(), class_name)
    found = choice if isinstance(choice, type) else type(choice)
    if not issubclass(found, _KINDS[kind]):
        raise InputError(f"{found.__name__} is not a {kind}: it must subclass csefe_pyro.{_KINDS[kind].__name__}.")
    return found


def build(kind: str, choice: Any, *given: Any, **arguments: Any) -> Any:
    """The part that ``choice`` is, or names."""
    found = find(kind, choice)
    if isinstance(choice, Part):
        return choice
    try:
        inspect.signature(found.__init__).bind(None, *given, **arguments)
    except TypeError as error:
        raise InputError(f"{found.__name__} cannot be built by name ({error}). Give that a default.") from error
    return found(*given, **arguments)


def _from_file(path: Path, class_name: str) -> object:
    """A file runs once for each text that it has, so naming it twice gives the same class."""
    if not (path.is_file() and path.suffix == ".py"):
        raise InputError(f"There is no Python file {path}. A part of your own is named as FILE.py:CLASS.")
    source = path.read_bytes()
    name = "csefe_part_" + hashlib.sha256(bytes(path.resolve()) + source).hexdigest()[:12]
    if name not in sys.modules:
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__file__ = str(path)
        try:
            exec(compile(source, path, "exec", dont_inherit=True), vars(sys.modules[name]))
        except BaseException as error:
            del sys.modules[name]
            if not isinstance(error, Exception):
                raise
            raise InputError(f"{path} failed to load, with {type(error).__name__}: {error}") from error
    module = sys.modules[name]
    if not hasattr(module, class_name):
        defined = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == name]
        raise InputError(f"{path} has no class {class_name}. It defines {', '.join(defined) or 'none'}.")
    return getattr(module, class_name)
