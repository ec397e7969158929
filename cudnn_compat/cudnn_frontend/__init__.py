"""NVIDIA's C++ frontend API, line for line: `from cudnn_compat import cudnn_frontend as fe`.

Calls return an `error_t` and fill their out-parameters: a list, a bytearray, a `Tensor_attributes`, or an `Out`.
Editors read `__init__.pyi`, which is generated.
"""

from fractions import Fraction as cudnnFraction_t

from hipdnn_core import BuildPlanPolicy as BuildPlanPolicy_t
from hipdnn_core import Error as error_t
from hipdnn_core import ErrorCode as error_code_t
from hipdnn_core import HeuristicMode as HeurMode_t
from hipdnn_core import NumericalNote as NumericalNote_t
from hipdnn_core import Out, create_handle
from hipdnn_core import TensorReordering as TensorReordering_t
from hipdnn_core import internal as _core

from . import detail, graph
from ._types import BehaviorNote_t, KernelCache, Knob, KnobType_t

globals().update({f"{name}_t": kind for name, kind in _core.OPTION_ENUMS.items()})
__all__ = _core.exported_names(globals(), "detail", "graph")
