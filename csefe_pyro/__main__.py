"""``python -m csefe_pyro``, which is how ``torchrun -m`` starts it."""

from csefe_pyro.cli import main

main(prog_name="csefe")
