import pytest

from csefe_pyro.errors import InputError


def cells(data):
    """A data set as {(row, item): value}."""
    coo = data.matrix.tocoo()
    return {(data.rows[r], data.items[c]): v for r, c, v in zip(coo.row, coo.col, coo.data, strict=True)}


def write(folder, content, name="data.csv"):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def refusal(call, *args, **options):
    """The message of the InputError that the call raises."""
    with pytest.raises(InputError) as caught:
        call(*args, **options)
    return str(caught.value)


def unobserved(data):
    """The cells that were not looked for, as {(row, item)}."""
    rows, items = data.facts.unobserved.on(data.items).nonzero()
    return set(zip(data.rows[rows], data.items[items], strict=True))
