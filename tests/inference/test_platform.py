"""Containers, Numba's cache and switches, and files that another process holds."""

import importlib.util
from pathlib import Path

import numba
import pytest
import torch

import csefe_pyro as cs
from csefe_pyro.distributions import compiled
from csefe_pyro.model import memory
from csefe_pyro.storage import files, runs
from tests.simulate import themed_baskets

QUICK = {"preset": "paper", "dim": 2, "device": "cpu", "progress": False}
DATA = themed_baskets(40, themes=3, size=4)


@pytest.mark.parametrize(
    ("line", "file"), [("0::/job/step", "job/memory.max"), ("4:memory:/docker/a1", "memory/memory.limit_in_bytes")]
)
def test_a_containers_limit_bounds_the_memory(tmp_path, monkeypatch, line, file):
    (tmp_path / "own").write_text(f"7:cpu:/\n{line}\n")
    (tmp_path / file).parent.mkdir()
    (tmp_path / file).write_text("200000000\n")
    (tmp_path / "memory.max").write_text("max\n")
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    memory.check_room("This", 4e7, "")
    with pytest.raises(cs.InputError, match=r"0\.4 GB, and this process can have 0\.2 GB"):
        memory.check_room("This", 1e8, "")


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_cache_is_compiled_anew(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    source = "from csefe_pyro.distributions.simd import kernel\n@kernel('f8(f8)')\ndef twice(x):\n    return 2 * x\n"
    (tmp_path / "loops.py").write_text(source)
    spec = importlib.util.spec_from_file_location("loops", tmp_path / "loops.py")
    spec.loader.exec_module(loops := importlib.util.module_from_spec(spec))
    (cached,) = tmp_path.rglob(f"*.{suffix}")
    cached.write_bytes(b"")
    spec.loader.exec_module(loops)
    assert loops.twice(2.0) == 4 and cached.stat().st_size


def test_with_numba_switched_off_a_fit_runs_in_plain_torch(monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)
    assert not compiled.runs_compiled(torch.zeros(1))
    assert cs.fit(DATA, epochs=1, **QUICK).finished


@pytest.mark.filterwarnings("ignore:.*is locked")
@pytest.mark.parametrize("refusals", [1, 1000])
def test_a_checkpoint_that_a_reader_locks_does_not_stop_training(tmp_path, monkeypatch, refusals):
    replace, locked = Path.replace, []

    def as_on_windows(partial, path):
        if path == tmp_path / "checkpoint" / runs.MANIFEST and path.exists() and len(locked) < refusals:
            locked.append(path)
            raise PermissionError(13, "Access is denied")
        return replace(partial, path)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    monkeypatch.setattr(files, "_WAITS", (0.0, 0.0))
    assert cs.fit(DATA, epochs=2, out=tmp_path, **QUICK).finished
    assert len(cs.load(tmp_path).history) == 2
    assert len(runs.read(tmp_path / "checkpoint", {})["history"]) == (2 if refusals == 1 else 1)


def test_a_run_that_is_replaced_while_it_is_read_opens_as_the_new_one(tmp_path, monkeypatch):
    runs.write(tmp_path, {"weight": torch.zeros(())})
    read_bytes = Path.read_bytes

    def overtaken(path):
        found = read_bytes(path)
        monkeypatch.undo()
        runs.write(tmp_path, {"weight": torch.ones(())})
        return found

    monkeypatch.setattr(Path, "read_bytes", overtaken)
    assert runs.read(tmp_path, {})["weight"] == 1
