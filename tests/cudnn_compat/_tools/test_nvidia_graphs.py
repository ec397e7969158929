"""A graph of the core, declared again through NVIDIA's Python API (here, ours), is the same graph."""

import pytest

import cudnn_compat
from cudnn_compat._tools.nvidia_graphs import declare_on
from hipdnn_core.graph.validation import validate
from hipdnn_core.testing.cases import CASES

HIPDNN_ONLY = {"rope/broadcast_angles", "rope_backward/broadcast_angles"}


def meaning(graph):
    """What each output is computed from, whatever the order of the nodes and the uids of virtual tensors."""

    def describe(t):
        own = None if t.is_virtual else t.uid, t.dtype, t.dims, t.strides, t.is_scalar, t.reordering
        if t not in graph.producers:
            return own, t.ragged_offset and t.ragged_offset.uid
        node = graph.producers[t]
        port = next(port for port, tensor in node.outputs.items() if tensor is t)
        options = {name: node.attr(name) for name in node.op.attrs}
        return own, node.op.name, port, node.compute_type, options, {p: describe(x) for p, x in node.inputs.items()}

    return {t.uid: (describe(t), t.ragged_offset and t.ragged_offset.uid) for t in graph.outputs}


@pytest.mark.parametrize("name", CASES)
def test_a_row_is_the_same_graph_or_is_refused(name):
    case = CASES[name]
    built = case.on(case.types[0], case.layouts[-1])
    ops = {node.op.name for node in built.graph.model.nodes} - {"pointwise", "attention_score"}
    if name in HIPDNN_ONLY or not all(hasattr(cudnn_compat.pygraph, op) for op in ops):
        with pytest.raises((AttributeError, TypeError)):
            declare_on(cudnn_compat, built.graph.model)
    else:
        twin = declare_on(cudnn_compat, built.graph.model)._program.model
        assert meaning(validate(twin, 1)) == meaning(built.lowered())
