"""The two errors that the library raises on purpose.

Messages and notes name a setting as its Python argument, in backticks: `layout='wide'`, `presence=True`, or `cap=`
when no value is meant. The command line shows those as its flags.
"""


class InputError(ValueError):
    """Data, settings or a saved run cannot be used. The message names the cause and the way out."""


class TrainingError(RuntimeError):
    """A fit could not go on. The message names the likely cause and the last good state."""
