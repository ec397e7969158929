"""One case in the emulator. A worker process cannot import a function from `__main__.py`."""

from cudnn_compat._tools import trials


def attempt(trial):
    outcome = trials.attempt(trial)
    from tests.rocm import stand_in_gpu  # it is loaded by now

    if stand_in_gpu.not_emulated:
        return trials.Outcome(trials.Status.NOT_TRIED, f"the emulator lacks {stand_in_gpu.not_emulated.pop()}")
    return outcome
