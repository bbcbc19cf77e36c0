"""Compares guides with the exact posterior, under one frozen model.

    python -m experiments.compare_guides [--train FILE --test FILE] [--quick] [--seeds N] [--out FILE]

The model is the paper's, or with --preset recommended the default. Every guide gets the same training baskets, batches,
steps, particles and learning rates, and is scored on the same held-out targets, in baskets short enough to list every
selection.
"""

from __future__ import annotations

import json
import platform
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import softplus

import csefe_pyro as cs
from experiments import records
from guides.attention import AttentionGuide
from guides.deep_sets import DeepSetsGuide
from guides.relaxed import Gumbel, Rebar
from guides.size_then_members import SizeThenMembersGuide

LONGEST = 12
PARTICLES = 4
GUIDES: dict[str, Callable[[], cs.Guide]] = {
    "binning": cs.BinningGuide,
    "binning, gradient_share=1": partial(cs.BinningGuide, gradient_share=1.0),
    "tilted": cs.TiltedGuide,
    "deep sets": DeepSetsGuide,
    "attention": AttentionGuide,
    "size then members": SizeThenMembersGuide,
    "autoregressive": cs.AutoregressiveGuide,
}
ESTIMATORS: dict[str, Callable[[], Any]] = {
    "score function": partial(cs.ELBO, PARTICLES, "none"),
    "leave-one-out": partial(cs.ELBO, PARTICLES),
    "learned baseline": partial(cs.ELBO, PARTICLES, "learned"),
    "wake-sleep": partial(cs.ImportanceLoss, PARTICLES),
    "VIMCO": partial(cs.VimcoLoss, PARTICLES),
    "Gumbel": partial(Gumbel, PARTICLES),
    "REBAR": partial(Rebar, PARTICLES),
}
_SUBSETS_AT_ONCE = 400_000


@dataclass(frozen=True)
class Budget:
    """How much work the comparison does. ``stages`` are the guides' learning rates, each with its epochs."""

    rows: int | None = None
    model_epochs: int | None = None
    stages: tuple[tuple[float, int], ...] = ((0.02, 4), (0.005, 2))
    seeds: tuple[int, ...] = (0, 1, 2)
    gradient_repeats: int = 30
    mean_field_steps: int = 100


QUICK = Budget(rows=1500, model_epochs=3, stages=((0.02, 2),), seeds=(0,), gradient_repeats=3, mean_field_steps=20)


@dataclass(frozen=True)
class Case:
    """Held-out targets, with all that the frozen model says of them."""

    evidence: cs.Evidence
    subsets: Tensor
    """(subsets, 1, width)."""
    log_posterior: Tensor
    """(subsets, targets)."""
    log_evidence: Tensor
    """(targets,)."""

    def kl(self, log_q: Tensor) -> Tensor:
        """(targets,): KL(q, posterior), from the (subsets, targets) log probabilities of q."""
        return torch.where(log_q > -torch.inf, log_q.exp() * (log_q - self.log_posterior), 0.0).sum(0)


def short(data: cs.Dataset) -> cs.Dataset:
    """The rows whose selections can be listed."""
    return data.take(data.lengths <= LONGEST)


def first(data: cs.Dataset, rows: int) -> cs.Dataset:
    """At most so many rows."""
    return data.take(np.arange(min(rows, len(data))))


def enumerate_cases(model: cs.Model, data: cs.Dataset) -> list[Case]:
    """Every non-zero at weight 1, and a tenth of the zeros, which carry the weight of them all at 0.1 each."""
    cases = []
    for length in np.unique(data.lengths[data.lengths > 0]):
        for whole in data.take(data.lengths == length).batches(seed=0):
            for targets in np.array_split(np.arange(len(whole)), -(-len(whole) // (_SUBSETS_AT_ONCE >> int(length)))):
                some = whole.take(targets)
                if model.exact_presence and not len(some.nonzero_targets):
                    continue
                evidence = cs.Evidence(model, some)
                subsets = evidence.prior.enumerate_support(expand=False)
                log_joint = evidence.prior.log_prob(subsets) + evidence.log_likelihood(evidence.predictor(subsets))
                cases.append(Case(evidence, subsets, log_joint.log_softmax(0), log_joint.logsumexp(0)))
    return cases


def averages(cases: Sequence[Case], kl: Callable[[Case], Tensor]) -> dict[str, float]:
    """The weighted mean of a divergence over all targets, and over the non-zero ones."""
    values = torch.cat([kl(case) for case in cases]).double()
    weight = torch.cat([case.evidence.batch.weight for case in cases]).double()
    present = torch.cat([case.evidence.batch.value > 0 for case in cases])
    return {"kl": float(values @ weight / weight.sum()), "kl_nonzero": float(values[present].mean())}


@torch.no_grad()
def guide_kl(guide: cs.Guide, case: Case) -> Tensor:
    """(targets,): KL(guide, posterior)."""
    return case.kl(guide(case.evidence).log_prob(case.subsets))


def best_mean_field_kl(steps: int, case: Case) -> Tensor:
    """(targets,): the least KL found with free logits for each target, in place of a network.

    They start from the posterior's probability for each item, and follow the exact gradient.
    """
    mask, subsets = case.evidence.batch.mask, case.subsets[:, 0]
    possible, size = (case.log_posterior > -torch.inf).float(), subsets.sum(-1)
    log_posterior, posterior = case.log_posterior.nan_to_num(neginf=0.0), case.log_posterior.exp()
    share = (posterior.T @ subsets).clamp(1e-6, 1 - 1e-6)
    spare = (size @ posterior - 1).clamp(min=1e-3)[:, None]
    logits = (share * (2 * spare).clamp(max=1)).logit().requires_grad_()
    optimiser, least = torch.optim.Adam([logits], lr=0.3, betas=(0.8, 0.95)), torch.full(mask.shape[:1], torch.inf)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = 0.3 * (1 - step / steps)
        log_free = (softplus(logits) * mask).sum(-1)
        log_q = subsets @ (logits * mask).T - (log_free + (-(-log_free).expm1()).log())
        kl = (log_q.clamp(-60, 0).exp() * possible * (log_q - log_posterior)).sum(0)
        least = torch.minimum(least, kl.detach())
        optimiser.zero_grad()
        kl.sum().backward()
        optimiser.step()
    return least


def train_guide(
    guide: cs.Guide, model: cs.Model, data: cs.Dataset, budget: Budget, seed: int, loss: Any = None
) -> float:
    """Trains a guide in place, from starting weights that the seed decides, and returns the CPU seconds."""
    torch.manual_seed(seed)
    for layer in guide.modules():
        if isinstance(layer, torch.nn.Linear) and layer.weight.any():
            layer.reset_parameters()
    start = time.process_time()
    for stage, (rate, epochs) in enumerate(budget.stages):
        options: dict[str, Any] = {"learning_rate": rate, "epochs": epochs, "seed": seed * len(budget.stages) + stage}
        cs.fit(data, model, guide, loss=loss, device="cpu", progress=False, **options)
    return time.process_time() - start


def compare(
    train: cs.Dataset, test: cs.Dataset, budget: Budget, preset: str = "paper", only: Sequence[str] = ()
) -> dict[str, Any]:
    """Fits and freezes the model, then trains and scores each guide, or ``only`` some, once for each seed."""
    if budget.rows is not None:
        train, test = first(train, budget.rows), first(test, budget.rows // 15)
    fit = cs.fit(train, preset=preset, epochs=budget.model_epochs, seed=0, device="cpu", progress=False)
    model = fit.model.requires_grad_(False)
    train, test = short(train), short(test.align(model.items)[0])
    if not (train.lengths.max(initial=0) > 1 and test.lengths.max(initial=0) > 1):
        raise cs.InputError(f"The training and the test file each need rows of 2 to {LONGEST} items.")
    cases = enumerate_cases(model, test)
    batch = next(model.batches(first(test, 100), seed=0, **({"min_batches": 1} if model.exact_presence else {})))
    # The ELBO is the log-likelihood less the KL.
    log_likelihood = averages(cases, lambda case: case.log_evidence)["kl"]

    def run(name: str, guide: cs.Guide, loss: Any, seed: int) -> dict[str, Any]:
        seconds = train_guide(guide, model, train, budget, seed, loss)
        variance = cs.testing.gradient_variance(model, guide, loss, batch, budget.gradient_repeats)["guide"]
        figures = averages(cases, partial(guide_kl, guide))
        click.echo(f"{name}, seed {seed}: KL {figures['kl']:.5f}", err=True)
        figures |= {"elbo": log_likelihood - figures["kl"], "gradient_variance": variance, "cpu_seconds": seconds}
        return {"guide": name, "seed": seed, **figures}

    runs: list[dict[str, Any]] = [{"guide": "prior", **averages(cases, partial(guide_kl, cs.PriorGuide()))}]
    runs += [run(name, GUIDES[name](), cs.ELBO(PARTICLES), seed) for name in only or GUIDES for seed in budget.seeds]
    estimators = [
        run(name, cs.BinningGuide(gradient_share=1.0), build(), seed)
        for name, build in ESTIMATORS.items()
        for seed in budget.seeds * (preset == "paper" and not only)
    ]
    floor = averages(cases, partial(best_mean_field_kl, budget.mean_field_steps))
    return {
        "model": {"preset": preset, "seed": 0, "epochs": len(fit.history), "pi": fit.summary()["pi"]},
        "budget": asdict(budget) | {"particles": PARTICLES},
        "train_rows": len(train),
        "test_rows": len(test),
        "test_targets": sum(len(case.evidence.batch) for case in cases),
        "runs": [*runs, {"guide": "free mean-field logits", **floor}],
        "estimators": estimators,
    }


def whole_fits(
    train: cs.Dataset, test: cs.Dataset, budget: Budget, preset: str, names: Sequence[str]
) -> dict[str, Any]:
    """What each guide does to the test log-likelihood, when the model is trained with it, against the first."""
    options: dict[str, Any] = {"preset": preset, "epochs": budget.model_epochs, "device": "cpu", "progress": False}
    fits = {
        name: [cs.fit(train, guide=GUIDES[name](), seed=seed, **options) for seed in budget.seeds] for name in names
    }
    lines = cs.compare(fits, test).loc["log_likelihood"]
    histories = [pd.concat([fit.history for fit in seeds]) for seeds in fits.values()]
    return lines.assign(epoch_seconds=[each["cpu_seconds"].median() for each in histories]).to_dict("index")


def table(result: dict[str, Any]) -> pd.DataFrame:
    """Each guide's means over the seeds, the range of its KL, and the share of the prior's KL that it removes."""
    runs = pd.DataFrame(result["runs"]).drop(columns="seed").groupby("guide", sort=False)
    means = runs.mean()
    means.insert(1, "kl_least", runs["kl"].min())
    means.insert(2, "kl_most", runs["kl"].max())
    means.insert(3, "removed", 1 - means["kl"] / means.loc["prior", "kl"])
    return means


def tables(stored: dict[str, Any]) -> dict[str, str]:
    """For the docs, from the results by the names of their files."""
    guides = table(stored["guides"])
    estimators = pd.DataFrame(stored["guides"]["estimators"]).groupby("guide", sort=False).mean()
    whole = []
    for name, title in {"guides_birds_paper": "The paper's", "guides_birds_causes": "The default"}.items():
        gaps, last = table(stored[name])["kl"], stored[name]["whole_fits"]["autoregressive"]
        gain = f"{last['difference']:+.4f} ± {last['difference_error']:.4f}"
        whole.append([title, f"{gaps['binning']:.5f}", f"{gaps['autoregressive']:.5f}", gain])

    def markdown(frame: pd.DataFrame, first: str, columns: dict[str, tuple[str, str]]) -> str:
        lines = [
            [name, *("" if pd.isna(line[key]) else format(line[key], form) for key, (_, form) in columns.items())]
            for name, line in frame.iterrows()
        ]
        return records.table([first, *(title for title, _ in columns.values())], lines)

    cost = {"gradient_variance": ("Gradient's variance", ".1e"), "cpu_seconds": ("CPU seconds", ".1f")}
    return {
        "guides": markdown(guides, "Guide", {"kl": ("KL", ".5f"), "removed": ("Prior's KL removed", ".1%")} | cost),
        "guides whole": records.table(["Model", "KL, binning", "KL, autoregressive", "Its gain on test rows"], whole),
        "estimators": markdown(estimators, "Estimator", {"elbo": ("Bound", ".4f")} | cost),
    }


@click.command()
@click.option("--train", metavar="FILE", help="Training baskets.  [default: nine tenths of the built-in trips]")
@click.option("--test", metavar="FILE", help="Held-out baskets.  [default: the other tenth]")
@click.option("--preset", type=click.Choice(["paper", "recommended"]), default="paper", show_default=True)
@click.option("--guide", "only", type=click.Choice(list(GUIDES)), multiple=True, help="Just these, and whole fits too.")
@click.option("--quick", is_flag=True, help="A few rows and steps, to see that it runs.")
@click.option("--seeds", type=click.IntRange(1), help="How many times each guide is trained.  [default: 3]")
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="Write the result here, as JSON.")
def main(
    train: str | None,
    test: str | None,
    preset: str,
    only: tuple[str, ...],
    quick: bool,
    seeds: int | None,
    out: Path | None,
) -> None:
    """Compares guides with the exact posterior, under one frozen model."""
    if (train is None) != (test is None):
        raise click.UsageError("--train and --test go together.")
    budget = QUICK if quick else Budget()
    budget = replace(budget, seeds=tuple(range(seeds))) if seeds else budget
    try:
        if train is None or test is None:
            training, _, held_out = cs.trips().split(valid=0, test=0.1, seed=0)
            data = "cs.trips().split(valid=0, test=0.1, seed=0)"
        else:
            training, held_out = cs.read(train), cs.read(test)
            data = f"{Path(train).name}, {Path(test).name}"
        result: dict[str, Any] = {"data": data} | compare(training, held_out, budget, preset, only)
        if len(only) > 1:
            result["whole_fits"] = whole_fits(training, held_out, budget, preset, only)
    except cs.InputError as error:
        raise click.ClickException(str(error)) from error
    result["versions"] = {name: version(name) for name in ("csefe_pyro", "pyro-ppl", "torch", "numpy")}
    result["versions"]["python"] = platform.python_version()
    result["threads"] = torch.get_num_threads()
    click.echo(f"pi = {result['model']['pi']:.3f}; {result['test_targets']:,} targets in {result['test_rows']:,} rows")
    click.echo(table(result).to_string(float_format="{:.3g}".format, na_rep=""))
    if result["estimators"]:
        click.echo(
            pd.DataFrame(result["estimators"]).groupby("guide", sort=False).mean().drop(columns="seed").to_string()
        )
    if "whole_fits" in result:
        click.echo(pd.DataFrame(result["whole_fits"]).T.to_string())
    if out:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text(json.dumps(result, indent=1) + "\n")
        if out.parent.resolve() == records.RESULTS.resolve():
            records.publish(tables(records.stored()))


if __name__ == "__main__":
    main()
