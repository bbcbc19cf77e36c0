from csefe_pyro.data.phrases import counted, listed, shown  # noqa: F401
