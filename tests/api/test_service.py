"""Answers in a long-lived process: from many threads, and where nothing can be written."""

import multiprocessing
import os
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pyro
import torch
from pyro.infer import SVI
from pyro.poutine.runtime import _PYRO_STACK

import csefe_pyro as cs
from tests.analysis.fits import HELD_OUT, ROWS, trained
from tests.forks import exit_codes

BASKET = [f"{theme}-{item}" for theme in range(3) for item in range(5)]


def answers():
    found = []
    for fit in map(trained, ("recommended", "pooled")):
        found += [fit.complete(BASKET), fit.explain(BASKET, "3-0"), fit.explain(BASKET, "3-0", value=2)]
        found += [fit.similar("0-0"), fit.callers("0-0"), fit.evaluate(HELD_OUT.take([0, 1]), zero_weight=1, draws=8)]
    return [*found, trained("recommended").together("0-0")]


def global_state():
    checks = torch.distributions.Distribution._validate_args, pyro.distributions.util._VALIDATION_ENABLED
    randomness = torch.get_rng_state().tolist(), str(np.random.get_state())  # noqa: NPY002
    return checks, randomness, list(_PYRO_STACK), list(pyro.get_param_store().keys()), torch.is_grad_enabled()


def test_threads_get_the_same_answers_and_leave_no_mark():
    expected, before = answers(), global_state()
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(lambda _: answers(), range(4)):
            assert all(one.equals(other) for one, other in zip(found, expected, strict=True))
    assert global_state() == before


def test_answers_and_a_training_thread_do_not_disturb_each_other():
    def train(callback):
        return cs.fit(ROWS, dim=4, epochs=3, device="cpu", progress=False, callbacks=[callback])

    expected, alone, before = answers(), train(lambda _: None), global_state()
    # Each epoch and each round of answers start together, so that they overlap.
    start = threading.Barrier(2, timeout=60)
    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(train, lambda _: start.wait() is None)
        for _ in range(3):
            start.wait()
            assert all(one.equals(other) for one, other in zip(answers(), expected, strict=True))
        assert training.result().vectors().equals(alone.vectors())
    assert global_state() == before


def test_with_nowhere_to_write_answers_work_and_the_rest_say_what_to_set(tmp_path):
    """Permissions do not stop the superuser, so a file stands wherever a folder would have to be made."""
    shutil.copytree(Path(cs.__file__).parent, tmp_path / "csefe_pyro", ignore=shutil.ignore_patterns("__pycache__"))
    for module in tmp_path.glob("csefe_pyro/**/__init__.py"):
        (module.parent / "__pycache__").touch()
    (tmp_path / "file").touch()
    for preset in ("recommended", "pooled"):
        trained(preset).save(tmp_path / preset)
    HELD_OUT.to_frame().to_csv(tmp_path / "rows.csv", index=False)
    script = """
import sys
from click.testing import CliRunner
from csefe_pyro.cli import main
for run in ("recommended", "pooled"):
    for line in ("complete {} 0-0 0-1", "explain {} 0-0 0-1 --target 0-2 --show-guide", "evaluate {} rows.csv --k 3"):
        result = CliRunner().invoke(main, line.format(run).split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output
assert not {"numba", "matplotlib", "arviz", "scipy.stats"} & set(sys.modules)
for line in ("diagnose pooled rows.csv", "report pooled rows.csv --out page.html"):
    result = CliRunner().invoke(main, f"{line} --targets 10".split(), catch_exceptions=False)
    assert result.exit_code == 0 or "XDG_CACHE_HOME" in result.stderr, result.output
"""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "NUMBA_", "MPLCONFIG"))}
    homeless = kept | {"HOME": str(tmp_path / "file" / "home"), "PYTHONPATH": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=homeless, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def fork_while_training():
    """A thread is kept inside a step until another has asked for a fork."""
    inside, step = threading.Event(), SVI.step

    def slow_step(*arguments):
        if not inside.is_set():
            inside.set()
            time.sleep(0.5)
        return step(*arguments)

    SVI.step = slow_step
    train = partial(cs.fit, ROWS.take(range(30)), dim=2, epochs=1, device="cpu", progress=False)
    threading.Thread(target=train).start()
    inside.wait()
    child = multiprocessing.get_context("fork").Process(target=train, daemon=True)
    child.start()
    child.join(60)
    sys.exit(child.exitcode != 0)


def test_a_process_that_is_forked_while_a_thread_trains_can_train():
    assert exit_codes(fork_while_training, ()) == [0]
