"""The cards behind the stand-in library, which imports this module when CuPy loads it.

A launch is checked as HIP checks it, and recorded. It computes nothing unless STAND_IN_EMULATE is set.
"""

import ctypes
import os
import sys
import threading
import traceback
from ctypes import POINTER, c_char_p, c_int, c_uint, c_void_p
from typing import NamedTuple

from .cards import CARDS
from .code_objects import CodeObject
from .stand_in import HIP, NOT_SUPPORTED

INVALID_VALUE, INVALID_CONFIGURATION, INVALID_DEVICE, NO_BINARY, NOT_FOUND, LAUNCH_FAILURE = 1, 9, 101, 209, 500, 719
ILLEGAL_STATE = 401


class Launch(NamedTuple):
    device: int
    kernel: CodeObject
    grid: tuple
    block: tuple
    lds: int
    stream: int
    arguments: list
    """The bytes of each."""


library = ctypes.CDLL(HIP)
cards = [CARDS[name] for name in os.environ["STAND_IN_GPUS"].split()]
modules = {}
launches = []
not_emulated = []
planted_errors = {}
"""The HIP error that `load` or `launch` is to return."""
emulating = threading.Lock()
"""The emulator keeps global state, so it takes one launch at a time."""


def milliseconds(launch):
    """How long a launch seems to take. Tests of timing replace this."""
    return 0.01


def counter(name):
    return ctypes.c_long.in_dll(library, name).value


def hook(*types):
    def wrap(function):
        def guarded(*arguments):
            try:
                return planted_errors.get(function.__name__) or function(*arguments) or 0
            except Exception:
                traceback.print_exc()
                return LAUNCH_FAILURE

        return ctypes.CFUNCTYPE(c_int, *types)(guarded)

    return wrap


@hook()
def count():
    return len(cards)


@hook(c_int, c_void_p, c_void_p, POINTER(c_int))
def describe(device, name, arch, numbers):
    if not 0 <= device < len(cards):
        return INVALID_DEVICE
    for address, text in ((name, "Stand-in GPU"), (arch, cards[device].arch)):
        ctypes.memmove(address, text.encode(), len(text))
    numbers[0], numbers[1], numbers[2] = cards[device][1:]


@hook(c_int, c_void_p, POINTER(c_void_p))
def load(device, image, module):
    kernel = CodeObject.at(image)
    if kernel.arch != cards[device].arch.partition(":")[0]:
        return NO_BINARY
    module[0] = id(kernel)
    modules[id(kernel)] = device, kernel


@hook(c_void_p, c_char_p, POINTER(c_void_p))
def find(module, name, function):
    if modules[module][1].name != name.decode():
        return NOT_FOUND
    function[0] = module


@hook(c_int, c_void_p, POINTER(c_uint), c_void_p, POINTER(c_void_p))
def launch(device, function, sizes, stream, table):
    (home, kernel), grid, block, lds = modules[function], tuple(sizes[:3]), tuple(sizes[3:6]), sizes[6]
    if home != device:
        return INVALID_DEVICE
    if 0 in grid or max(grid[1:]) > 65536 or grid[0] * block[0] >= 2**32:
        return INVALID_CONFIGURATION
    # HIP would accept a smaller block, but Triton's code is wrong with one.
    if lds > cards[device].lds or block != (kernel.kernel[".max_flat_workgroup_size"], 1, 1):
        return INVALID_VALUE
    arguments = [ctypes.string_at(table[place], parameter.size) for place, parameter in enumerate(kernel.parameters)]
    launches.append(made := Launch(device, kernel, grid, block, lds, stream or 0, arguments))
    ctypes.c_double.in_dll(library, "clock_ms").value += milliseconds(made)
    if os.environ.get("STAND_IN_EMULATE"):
        from .emulator.machine import execute

        try:
            with emulating:
                execute(made)
        except NotImplementedError as error:
            print(f"the emulator lacks {error}", file=sys.stderr)
            not_emulated.append(str(error))
            return NOT_SUPPORTED


(c_void_p * 5).in_dll(library, "hooks")[:] = [ctypes.cast(f, c_void_p) for f in (count, describe, load, find, launch)]
