"""Writes `stored/RELEASE/corpus.tar.xz`. Run it as a script, with a checkout of release 0.1.0 on the path.

The archive has three folders. `rows` has each row of that release's case table, in both forms. `plans` has one graph as
each API stores it for each device. `knobs` has graphs with settings in that release's words. A `.npz` has the inputs
and the outputs that the release computed, by uid.
"""

import io
import os
import sys
import tarfile

import numpy as np

import cudnn_compat as cudnn
import hipdnn_core as dnn
from cudnn_compat import cudnn_frontend as fe

from cudnn_compat._tools.cases import CASES, Builder  # isort: skip
from hipdnn_core.testing import build_for, run_plan

HALF, CPU = dnn.DataType.HALF, dnn.find_device("cpu")
CHANNELS_LAST = "permuted"
FILES = {}


def product(c):
    c.output(c.graph.relu(c.graph.matmul(c.input((1, 128, 64)), c.input((1, 64, 128)))), (1, 128, 128))


def fprop(c, channels=64):
    image, filters = c.input((1, 64, 8, 8)), c.input((64, channels, 3, 3))
    c.output(c.graph.conv_fprop(image, filters, [1, 1], [1, 1], [1, 1]), (1, 64, 8, 8))


def depthwise(c):
    fprop(c, channels=1)


def wgrad(c):
    image, loss = c.input((1, 64, 4, 4)), c.input((1, 64, 4, 4))
    c.output(c.graph.conv_wgrad(image, loss, [1, 1], [1, 1], [1, 1]), (64, 64, 3, 3))


def attention(c):
    q, k, v = c.input((1, 2, 16, 64)), c.input((1, 1, 64, 64)), c.input((1, 1, 64, 64))
    c.output(c.graph.sdpa(q, k, v, generate_stats=False, attn_scale=0.125)[0], (1, 2, 16, 64))


def norm_backward(c):
    x, inverse = c.input((16, 128)), c.input((16, 1), dnn.DataType.FLOAT)
    dx, dscale, _ = c.graph.rmsnorm_backward(c.input((16, 128)), x, c.input((1, 128)), inverse, has_dbias=False)
    c.output(dx, (16, 128)), c.output(dscale, (1, 128))


def block(c):
    x, g = c.input((1, 1, 32, 32)), c.graph
    q = g.matmul(x, c.input((1, 1, 32, 32))).set_data_type(cudnn.data_type.HALF)
    o, _ = g.sdpa(q, x, x, generate_stats=False, attn_scale=0.03, use_causal_mask=True)
    y, _ = g.rmsnorm(cudnn.norm_forward_phase.INFERENCE, o, c.input((1, 1, 1, 32)), None, c.scalar(1e-3))
    c.output(y, (1, 1, 32, 32))


TILES = {"tile_m": 64, "tile_n": 64, "tile_k": 32, "warps": 4, "stages": 2}
KNOBS = [
    (product, "packed", ["copy", "copy+flat", "copy+flat+pairs"]),
    (fprop, CHANNELS_LAST, ["swap", "copy", "copy+swap+store"]),
    (depthwise, CHANNELS_LAST, ["swap", "strip4"]),
    (wgrad, CHANNELS_LAST, ["copy+row"]),
    (attention, "packed", ["copy+early", "pack"]),
    (norm_backward, "packed", ["held+late", "held+loop+ahead"]),
]


def declared(declare, layout="packed"):
    declare(builder := Builder(HALF, layout))
    return builder


def keep_numbers(name, builder, graph):
    """NumPy cannot store the narrow types, all of which float32 holds."""
    outputs = run_plan(build_for(graph, CPU), builder.inputs)
    arrays = {f"in_{uid}": each for uid, each in builder.inputs.items()}
    arrays |= {f"out_{uid}": each for uid, each in outputs.items()}
    np.savez(file := io.BytesIO(), **{k: a if a.dtype.isbuiltin == 1 else np.float32(a) for k, a in arrays.items()})
    FILES[f"{name}.npz"] = file.getvalue()
    return outputs


def record_rows():
    smallest = {}
    for name, case in CASES.items():
        builder = case.on(case.types[-1], case.layouts[-1])
        graph, path = builder.lowered(), f"rows/{name}"
        FILES[f"{path}.bin"], FILES[f"{path}.json"] = dnn.write_graph(graph), dnn.write_graph_json(graph).encode()
        if all(volumes := [each.volume for each in graph.tensors.values()]):
            smallest.setdefault(case.op, []).append((sum(volumes), path, builder, graph))
    for rows in smallest.values():
        keep_numbers(*min(rows)[1:])


def record_plans():
    keep_numbers("plans/block", builder := declared(block), graph := builder.lowered())
    for name in ("cpu", "interpreter:gfx942"):
        os.environ["HIPDNN_DEVICE"], path = name, f"plans/{name.partition(':')[0]}"
        (python := declared(block).graph).build([cudnn.heur_mode.A])
        FILES[f"{path}.python"] = bytes(python.serialize())
        with dnn.create_handle() as handle:
            for api, loaded in (("native", dnn.Graph()), ("cpp", fe.graph.Graph())):
                assert loaded.deserialize(handle, dnn.write_graph(graph)).is_good() and loaded.build(handle).is_good()
                data = bytearray()
                assert loaded.serialize(data).is_good()
                FILES[f"{path}.{api}"] = bytes(data)
            FILES[f"{path}.plan_only"] = loaded.to_compiled_plan_binary()[0]
    for arch in ("gfx942", "gfx1201", "sm_90"):
        compiled = cudnn.pygraph(device_property=cudnn.create_device_properties(arch))
        compiled.deserialize(dnn.write_graph(graph))
        FILES[f"plans/{arch}.python"] = bytes(compiled.serialize())


def record_knobs():
    device = dnn.find_device("interpreter:sm_90")
    for declare, layout, variants in KNOBS:
        builder, path = declared(declare, layout), f"knobs/{declare.__name__}"
        FILES[f"{path}.bin"] = dnn.write_graph(graph := builder.lowered())
        want = keep_numbers(path, builder, graph)
        for variant in variants:
            knobs = {"variant": variant} | (TILES if declare is product else {})
            builder.check(run_plan(built := build_for(graph, device, knobs), builder.inputs), want)
            FILES[f"{path}.{variant}.config"] = dnn.EngineConfig(built.engine.id, knobs).to_bytes()
    program = dnn.Program(declared(product).lowered().copy()[0])
    program.lower(dnn.Handle(dnn.Device(dnn.DeviceKind.GPU, device.target)))
    program.plans = [program.plan_with(program.ranked_engines()[0], TILES | {"variant": "copy+flat"})]
    program.build_plans()
    FILES["knobs/product.sm_90"] = program.serialize()


if __name__ == "__main__":
    record_rows(), record_plans(), record_knobs()
    with tarfile.open(sys.argv[1], "w:xz") as archive:
        for name, data in sorted(FILES.items()):
            (member := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(member, io.BytesIO(data))
