"""`cudnn.Graph`: declare a graph on torch tensors in a `with` block, then call it like a function."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, Self

from hipdnn_core.internal import not_traced

from . import datatypes
from ._python.enums import heur_mode
from ._python.handles import create_handle, set_stream
from ._python.ops import OP_METHODS
from ._python.pygraph import pygraph
from ._python.tensors import names_of, tensor

__all__ = ["Graph", "get_default_handle"]

_default_handles = threading.local()


def get_default_handle(stream: Any = None) -> int:
    """This thread's handle on the current device, set to a stream: torch's current one unless another is given."""
    import torch

    handles: dict[Any, int] = vars(_default_handles)
    place = torch.cuda.current_device() if torch.cuda.is_available() else None
    if place not in handles:
        handles[place] = create_handle()
    if stream is None:
        stream = 0 if place is None else torch.cuda.current_stream()
    set_stream(handles[place], getattr(stream, "cuda_stream", stream))
    return handles[place]


class Graph:
    """A `pygraph` whose ops take arrays too, and which is built when its `with` block ends.

    A tensor is referred to by the array it was declared from, its graph tensor, its uid, its own name, or
    `"node::port"`, where an input's port is the keyword or position at which it was passed. An unnamed node is called
    `"op.N"`, counting from 0 for each op. Further keywords go to `pygraph`.
    """

    def __init__(
        self,
        *,
        handle: int | str | None = None,
        inputs: Sequence[Any] | None = None,
        outputs: Sequence[Any] | None = None,
        heuristics: Sequence[heur_mode] | None = None,
        workspace_alloc: bool = True,
        **kwargs: Any,
    ) -> None:
        _check_lists(inputs=inputs or [], outputs=outputs or [], heuristics=heuristics or [])
        self._handle = None if isinstance(handle, str) and handle == "auto" else handle
        self._graph = pygraph(handle=self._handle, **kwargs)  # type: ignore[arg-type]
        self._heuristics = heuristics or [heur_mode.A, heur_mode.FALLBACK]
        self._wanted_order = (inputs or [], outputs or []) if inputs or outputs else None
        self._order: tuple[list[tensor], list[tensor]] | None = None
        self._allocates_workspace = workspace_alloc
        self._was_entered = False
        self._op_counts: Counter[str] = Counter()
        self._node_names: set[str] = set()
        self._inputs: dict[str, tensor] = {}
        self._outputs: dict[str, tensor] = {}
        self._by_array_id: dict[int, tensor] = {}
        self._arrays: list[Any] = []  # held while declaring, or a temporary's id could pass to another array

    def __enter__(self) -> Self:
        if self._was_entered:
            raise RuntimeError("the graph has been declared already: make a new Graph")
        self._was_entered = True
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._arrays.clear()
        if error_type is None:
            self._graph.build(self._heuristics)
            if self._wanted_order:
                self.set_io_tuples(*self._wanted_order)
                self._wanted_order = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"'Graph' object has no attribute {name!r}")
        attribute = getattr(self._graph, name)
        return self._recording(name, attribute) if name in OP_METHODS else attribute

    def set_io_tuples(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        """Fix the order of a call's positional arguments and of its results."""
        _check_lists(inputs=inputs, outputs=outputs)
        if not self._graph.get_execution_plan_count():
            self._wanted_order = inputs, outputs
            return
        order = [self._find(key, "input") for key in inputs], [self._find(key, "output") for key in outputs]
        for each, times in Counter(order[0] + order[1]).items():
            if times > 1 or each.is_virtual:
                raise ValueError(f"{each} is {'virtual' if each.is_virtual else 'listed twice'}")
        for name, each in (self._inputs | self._outputs).items():
            if _needs_buffer(each) and each not in order[0] + order[1]:
                raise ValueError(f"{name} is not virtual, so it must be listed as an input or an output")
        self._order = order

    @not_traced
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run on the inputs in order and return the outputs, or run on one dict, which gains the missing outputs.

        Keywords go to `pygraph.execute`.
        """
        if not self._graph.get_execution_plan_count():
            raise RuntimeError("the graph cannot be called before its `with` block has ended")
        if len(args) == 1 and isinstance(args[0], dict):
            return self._call_with_dict(args[0], kwargs)
        if self._order is None:
            raise ValueError("positional arguments need an order: give `inputs` and `outputs`, or call set_io_tuples")
        inputs, outputs = self._order
        if len(args) != len(inputs):
            raise ValueError(f"the graph takes {len(inputs)} inputs, but got {len(args)}")
        results = [self._allocate(each) for each in outputs]
        self._execute(dict(zip(inputs + outputs, [*args, *results])), kwargs)
        return results[0] if len(results) == 1 else results

    def _call_with_dict(self, arrays: dict[Any, Any], keywords: dict[str, Any]) -> dict[Any, Any]:
        pack = {key: array for key, array in arrays.items() if isinstance(key, tensor | int)}
        ports = [*self._inputs.items(), *self._outputs.items()]
        for name, each in ports:
            for key in (name, each, *names_of(each), each.uid):
                if arrays.get(key) is not None:
                    pack[each] = arrays[key]
                    break
        made = {name: self._allocate(t) for name, t in self._outputs.items() if not t.is_virtual and t not in pack}
        pack |= {self._outputs[name]: array for name, array in made.items()}
        if missing := [name for name, each in ports if _needs_buffer(each) and each not in pack]:
            raise RuntimeError(f"the dict lacks the inputs {missing}")
        self._execute(pack, keywords)
        arrays.update(made)
        return arrays

    def _execute(self, pack: dict[Any, Any], keywords: dict[str, Any]) -> None:
        if "handle" not in keywords:
            keywords["handle"] = get_default_handle() if self._handle is None else self._handle
        if "workspace" not in keywords:
            if not self._allocates_workspace:
                raise RuntimeError("the graph was made with workspace_alloc=False, so a call needs `workspace=`")
            import torch

            # One for each call: torch's allocator makes that cheap, and safe across threads and streams.
            size = self._graph.get_workspace_size()
            keywords["workspace"] = torch.empty(size, dtype=torch.uint8, device=self._torch_device()) if size else None
        self._graph.execute(pack, **keywords)

    def _allocate(self, like: tensor) -> Any:
        import torch

        dtype = datatypes._cudnn_to_torch_data_type(like.get_data_type())
        if dtype is None:
            raise TypeError(f"torch has no dtype for {like.dtype.name}, the type of {like}")
        return torch.empty_strided(like.dims, like.strides, dtype=dtype, device=self._torch_device())

    def _torch_device(self) -> str:
        ordinal = self._graph._program.device.ordinal
        return "cpu" if ordinal < 0 else f"cuda:{ordinal}"

    def _recording(self, op: str, method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def add_node(*args: Any, **kwargs: Any) -> Any:
            node = kwargs.setdefault("name", f"{op}.{self._op_counts[op]}")
            if node in self._node_names:
                raise ValueError(f"the node name {node!r} is taken")
            ports: dict[str, tensor] = {}
            result = method(
                *(self._declared(value, f"{node}::{place}", ports) for place, value in enumerate(args)),
                **{key: self._declared(value, f"{node}::{key}", ports) for key, value in kwargs.items()},
            )
            self._op_counts[op] += 1
            self._node_names.add(node)
            self._inputs |= ports
            for place, each in enumerate(result if isinstance(result, list | tuple) else [result]):
                if each is not None:
                    self._outputs[each.name or f"{node}::{place}"] = each
            return result

        return add_node

    def _declared(self, value: Any, port: str, ports: dict[str, tensor]) -> Any:
        """The argument with graph tensors in place of arrays, each noted in `ports`."""
        if type(value) in (list, tuple):
            return type(value)(self._declared(each, f"{port}::{place}", ports) for place, each in enumerate(value))
        if hasattr(value, "__dlpack__"):
            if id(value) not in self._by_array_id:
                self._by_array_id[id(value)] = self._graph.tensor_like(value)
                self._arrays.append(value)
            value = self._by_array_id[id(value)]
        if isinstance(value, tensor):
            ports[port] = value
        return value

    def _find(self, key: Any, role: str) -> tensor:
        ports = self._inputs if role == "input" else self._outputs
        if isinstance(key, str | int):
            found = ports.get(str(key)) or next((t for t in ports.values() if key in (*names_of(t), t.uid)), None)
        else:
            found = key if isinstance(key, tensor) else self._by_array_id.get(id(key))
        if found is None:
            what = repr(key) if isinstance(key, str | int) else f"that {type(key).__name__}"
            raise ValueError(f"{what} is no {role} of the graph; those are {list(ports)}")
        return found


def _needs_buffer(each: tensor) -> bool:
    return not each.is_virtual and each.value is None


def _check_lists(**arguments: object) -> None:
    for name, value in arguments.items():
        if not isinstance(value, list | tuple):
            raise ValueError(f"{name} must be a list or tuple, not {type(value).__name__}")
