"""Embeddings with context selection (CS-EFE; Liu, Ruiz, Athey and Blei, NIPS 2017) on Pyro."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from csefe_pyro.api.fitted import Fit as Fit
    from csefe_pyro.api.fitted import compare as compare
    from csefe_pyro.api.fitted import load as load
    from csefe_pyro.api.fitting import fit as fit
    from csefe_pyro.api.posteriors import chains as chains
    from csefe_pyro.api.posteriors import program as program
    from csefe_pyro.api.posteriors import real_pairs as real_pairs
    from csefe_pyro.api.posteriors import stability as stability
    from csefe_pyro.api.tuning import tune as tune
    from csefe_pyro.batching.batch import Batch as Batch
    from csefe_pyro.data.dataset import Dataset as Dataset
    from csefe_pyro.distributions.base import OneDraw as OneDraw
    from csefe_pyro.distributions.constrained_bernoulli import ConstrainedBernoulli as ConstrainedBernoulli
    from csefe_pyro.distributions.subsets import SubsetDistribution as SubsetDistribution
    from csefe_pyro.distributions.supports import Subsets as Subsets
    from csefe_pyro.errors import InputError as InputError
    from csefe_pyro.errors import TrainingError as TrainingError
    from csefe_pyro.guide.base import BoundGuide as BoundGuide
    from csefe_pyro.guide.base import Guide as Guide
    from csefe_pyro.guide.binning import BinningGuide as BinningGuide
    from csefe_pyro.guide.evidence import Evidence as Evidence
    from csefe_pyro.guide.reference import ExactGuide as ExactGuide
    from csefe_pyro.guide.reference import PriorGuide as PriorGuide
    from csefe_pyro.guide.tilted import TiltedGuide as TiltedGuide
    from csefe_pyro.inference.objectives import ELBO as ELBO
    from csefe_pyro.inference.objectives import ImportanceLoss as ImportanceLoss
    from csefe_pyro.inference.objectives import MarginalLoss as MarginalLoss
    from csefe_pyro.model.amounts import AmountLikelihood as AmountLikelihood
    from csefe_pyro.model.amounts import Amounts as Amounts
    from csefe_pyro.model.amounts import Counts as Counts
    from csefe_pyro.model.amounts import Presence as Presence
    from csefe_pyro.model.amounts import Ratings as Ratings
    from csefe_pyro.model.callers import Callers as Callers
    from csefe_pyro.model.causes import Causes as Causes
    from csefe_pyro.model.conditional import Conditional as Conditional
    from csefe_pyro.model.csefe import CSEFE as CSEFE
    from csefe_pyro.model.likelihoods import Bernoulli as Bernoulli
    from csefe_pyro.model.likelihoods import BetaBinomial as BetaBinomial
    from csefe_pyro.model.likelihoods import Binomial as Binomial
    from csefe_pyro.model.likelihoods import Hurdle as Hurdle
    from csefe_pyro.model.likelihoods import HurdleLogNormal as HurdleLogNormal
    from csefe_pyro.model.likelihoods import Likelihood as Likelihood
    from csefe_pyro.model.likelihoods import NegativeBinomial as NegativeBinomial
    from csefe_pyro.model.likelihoods import Poisson as Poisson
    from csefe_pyro.model.parts import PerItem as PerItem
    from csefe_pyro.model.priors import AffinityPrior as AffinityPrior
    from csefe_pyro.model.priors import ConstrainedBernoulliPrior as ConstrainedBernoulliPrior
    from csefe_pyro.model.priors import NoSelection as NoSelection
    from csefe_pyro.model.priors import Prior as Prior
    from csefe_pyro.model.scores import Scores as Scores
    from csefe_pyro.model.terms import Pooling as Pooling
    from csefe_pyro.model.terms import Scorer as Scorer
    from csefe_pyro.model.terms import Term as Term
    from csefe_pyro.reading.builtin import trips as trips
    from csefe_pyro.reading.files import read as read
    from csefe_pyro.reporting.diagnosis import Diagnosis as Diagnosis

__version__ = "0.2.0"

# Each name is imported when first used, so that the command line can start without torch.
_PUBLIC = {
    "reporting.diagnosis": ["Diagnosis"],
    "api.fitted": ["Fit", "compare", "load"],
    "api.fitting": ["fit"],
    "api.posteriors": ["chains", "program", "real_pairs", "stability"],
    "api.tuning": ["tune"],
    "batching.batch": ["Batch"],
    "reading.builtin": ["trips"],
    "data.dataset": ["Dataset"],
    "reading.files": ["read"],
    "distributions.base": ["OneDraw"],
    "distributions.constrained_bernoulli": ["ConstrainedBernoulli"],
    "distributions.subsets": ["SubsetDistribution"],
    "errors": ["InputError", "TrainingError"],
    "guide.base": ["BoundGuide", "Guide"],
    "guide.binning": ["BinningGuide"],
    "guide.evidence": ["Evidence"],
    "guide.reference": ["ExactGuide", "PriorGuide"],
    "guide.tilted": ["TiltedGuide"],
    "inference.objectives": ["ELBO", "ImportanceLoss", "MarginalLoss"],
    "model.amounts": ["AmountLikelihood", "Amounts", "Counts", "Presence", "Ratings"],
    "model.callers": ["Callers"],
    "model.causes": ["Causes"],
    "model.conditional": ["Conditional"],
    "model.csefe": ["CSEFE"],
    "model.terms": ["Pooling", "Scorer", "Term"],
    "distributions.supports": ["Subsets"],
    "model.likelihoods": [
        "Bernoulli",
        "BetaBinomial",
        "Binomial",
        "Hurdle",
        "HurdleLogNormal",
        "Likelihood",
        "NegativeBinomial",
        "Poisson",
    ],
    "model.scores": ["Scores"],
    "model.parts": ["PerItem"],
    "model.priors": ["AffinityPrior", "ConstrainedBernoulliPrior", "NoSelection", "Prior"],
}
_MODULE_OF = {name: module for module, names in _PUBLIC.items() for name in names}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name in ("plots", "testing"):
        return import_module("csefe_pyro.testing" if name == "testing" else "csefe_pyro.api.plots")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'csefe_pyro' has no attribute {name!r}")
    return getattr(import_module(f"csefe_pyro.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "plots", "testing"]
