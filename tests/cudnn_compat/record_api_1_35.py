"""Prints `api_1_35.txt`. Run it with the nvidia-cudnn-frontend 1.35.1 wheel on the path; it needs no GPU."""

import inspect
import re

import cudnn
from cudnn import _compiled_module, _pygraph


def keywords(name):
    """Most methods are made from tables and take `**kwargs`, so their keywords are read from those tables."""
    method = getattr(cudnn.pygraph, name)
    if not callable(method):
        return []
    parameters = list(inspect.signature(method).parameters.values())[1:]
    found = [*cudnn.pygraph._POINTWISE_TENSOR_ARGS.get(name, ())]
    table = _pygraph._STRUCTURED_OPS.get(name) or _pygraph._CAPTURED_OPS.get(name, {})
    for group in ("inputs", "attrs", "pos", "list_inputs", "keyword_inputs", "out_kwargs"):
        found += table.get(group, ())
    found += [*table.get("python_only_in_kwargs", ()), *["adaptive"] * ("adaptive_op" in table)]
    if name in _pygraph._CAPTURED_OPS:
        found += re.findall(r"(\w+): ", getattr(_compiled_module.backend_graph, name).__doc__.partition("\n")[0])
    if not name.endswith("_backward") or name not in _pygraph._CAPTURED_OPS:  # which list them only to refuse them
        found += table.get("python_only_attrs", ())
    found += [each.name for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    return [each for each in dict.fromkeys(found) if not (each == "compute_data_type" and table.get("no_cdt"))]


def public(owner):
    return [name for name in dir(owner) if not name.startswith("_")]


print("module", *cudnn.__all__)
print("tensor", *(name for name in public(cudnn.Tensor) if callable(getattr(cudnn.Tensor, name))))
print("node_types", *cudnn.NodeType.__members__)
for name in public(_compiled_module):
    if members := getattr(getattr(_compiled_module, name), "__members__", None):
        print("enum", name, *members)
for name in ("__init__", *public(cudnn.pygraph)):
    print("pygraph", name, *keywords(name))
