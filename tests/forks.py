"""Processes that start with the library loaded, since a new interpreter takes seconds to import it."""

import multiprocessing

# They are forked from a server that has run nothing, so they inherit no state from the tests.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        "pytest",
        "torch._dynamo",
        "csefe_pyro.api.fitting",
        "csefe_pyro.distributions.kernels",
        "csefe_pyro.guide.kernels",
    ]
)


def exit_codes(function, *calls):
    """Runs the function on each tuple of arguments, side by side and each in a process of its own."""
    processes = [_CONTEXT.Process(target=function, args=arguments) for arguments in calls]
    for process in processes:
        process.start()
    try:
        for process in processes:
            process.join(120)
        return [process.exitcode for process in processes]
    finally:
        for process in processes:
            process.kill()
