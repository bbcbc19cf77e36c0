import json
import subprocess
import sys


def test_the_quick_benchmark_measures_every_method(tmp_path):
    command = [sys.executable, "-m", "experiments.speed", "--quick", "--out", tmp_path / "speed.json"]
    subprocess.run(command, check=True, capture_output=True, timeout=240)
    methods = json.loads((tmp_path / "speed.json").read_text())["cpu"]["training"]["Built-in trips"]
    assert len(methods) == 6
    assert all(found["pairs_per_second"] > found["rows_per_second"] > 0 for found in methods.values())
