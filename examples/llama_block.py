"""A Llama decoder block as one cuDNN graph. Nothing here knows of cudnn-compat.

It prints its error against plain NumPy:

    HIPDNN_DEVICE=cpu cudnn-compat run -- python examples/llama_block.py
    cudnn-compat run -- python examples/llama_block.py --gpu
"""

import argparse
import importlib

import cudnn
import numpy as np

BATCH, TOKENS, WIDTH, HIDDEN = 2, 64, 256, 688
HEADS, KV_HEADS, HEAD_SIZE = 8, 2, 32
EPSILON, ROPE_BASE = 1e-5, 10000.0


def make_inputs():
    random = np.random.default_rng(0)

    def weight(rows, columns):
        return random.standard_normal((1, rows, columns)) / np.sqrt(rows)

    angles = np.arange(TOKENS)[:, None] * ROPE_BASE ** (-np.arange(0, HEAD_SIZE, 2) / HEAD_SIZE)
    inputs = {
        "x": random.standard_normal((BATCH, TOKENS, WIDTH)),
        "cos": np.cos(angles)[None, None],
        "sin": np.sin(angles)[None, None],
        "attention_norm": random.uniform(0.5, 1.5, (1, 1, WIDTH)),
        "mlp_norm": random.uniform(0.5, 1.5, (1, 1, WIDTH)),
        "q": weight(WIDTH, HEADS * HEAD_SIZE),
        "k": weight(WIDTH, KV_HEADS * HEAD_SIZE),
        "v": weight(WIDTH, KV_HEADS * HEAD_SIZE),
        "out": weight(HEADS * HEAD_SIZE, WIDTH),
        "gate": weight(WIDTH, HIDDEN),
        "up": weight(WIDTH, HIDDEN),
        "down": weight(HIDDEN, WIDTH),
    }
    return {name: np.ascontiguousarray(array, np.float32) for name, array in inputs.items()}


def declare_block(graph, t):
    """`t` has the graph's tensors by name. Returns the block's output."""
    epsilon = graph.tensor_scalar(EPSILON, cudnn.scalar_type.COMPILE_TIME_CONST)

    def norm(x, scale):
        return graph.rmsnorm(cudnn.norm_forward_phase.INFERENCE, x, scale, epsilon=epsilon)[0]

    def reshape(x, dims):
        strides = [int(np.prod(dims[axis + 1 :])) for axis in range(len(dims))]
        return graph.reshape(x, reshape_mode=cudnn.reshape_mode.LOGICAL).set_dim(dims).set_stride(strides)

    def project(x, weight, heads):
        return graph.transpose(reshape(graph.matmul(x, weight), [BATCH, TOKENS, heads, HEAD_SIZE]), [0, 2, 1, 3])

    def rotate(x, heads):
        x.set_dim([BATCH, heads, TOKENS, HEAD_SIZE])
        halves = slice(HEAD_SIZE // 2), slice(HEAD_SIZE // 2, None)
        low, high = (graph.slice(x, [slice(None)] * 3 + [half]) for half in halves)
        first = graph.sub(graph.mul(low, t["cos"]), graph.mul(high, t["sin"]))
        return graph.concatenate([first, graph.add(graph.mul(high, t["cos"]), graph.mul(low, t["sin"]))], 3)

    h = norm(t["x"], t["attention_norm"])
    q, k = rotate(project(h, t["q"], HEADS), HEADS), rotate(project(h, t["k"], KV_HEADS), KV_HEADS)
    v = project(h, t["v"], KV_HEADS)
    o, _ = graph.sdpa(q, k, v, attn_scale=HEAD_SIZE**-0.5, use_causal_mask=True, generate_stats=False)
    o = reshape(graph.transpose(o, [0, 2, 1, 3]), [BATCH, TOKENS, HEADS * HEAD_SIZE])
    x = graph.add(t["x"], graph.matmul(o, t["out"]))

    h = norm(x, t["mlp_norm"])
    gated = graph.mul(graph.swish(graph.matmul(h, t["gate"])), graph.matmul(h, t["up"]))
    return graph.add(x, graph.matmul(gated, t["down"]))


def with_cudnn(inputs, arrays):
    """`arrays` is NumPy or CuPy."""
    handle, single = cudnn.create_handle(), cudnn.data_type.FLOAT
    graph = cudnn.pygraph(io_data_type=single, intermediate_data_type=single, compute_data_type=single, handle=handle)
    tensors = {
        name: graph.tensor(array.shape, [step // array.itemsize for step in array.strides], name=name)
        for name, array in inputs.items()
    }
    y = declare_block(graph, tensors).set_output(True).set_stride([TOKENS * WIDTH, WIDTH, 1])
    graph.build([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])

    buffers = {tensors[name]: arrays.asarray(array) for name, array in inputs.items()}
    buffers[y] = arrays.empty((BATCH, TOKENS, WIDTH), np.float32)
    graph.execute(buffers, arrays.empty(graph.get_workspace_size(), np.uint8), handle=handle)
    return np.array(buffers[y].tolist())


def with_numpy(inputs):
    t = {name: array.astype(np.float64) for name, array in inputs.items()}

    def norm(x, scale):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + EPSILON) * scale

    def project(x, weight):
        heads = (x @ weight).reshape(BATCH, TOKENS, -1, HEAD_SIZE).swapaxes(1, 2)
        return heads.repeat(HEADS // heads.shape[1], 1)

    def rotate(x):
        low, high = np.split(x, 2, -1)
        return np.concatenate([low * t["cos"] - high * t["sin"], high * t["cos"] + low * t["sin"]], -1)

    h = norm(t["x"], t["attention_norm"])
    weights = np.tril(np.exp(rotate(project(h, t["q"])) @ rotate(project(h, t["k"])).mT / np.sqrt(HEAD_SIZE)))
    o = weights / weights.sum(-1, keepdims=True) @ project(h, t["v"])
    x = t["x"] + o.swapaxes(1, 2).reshape(BATCH, TOKENS, -1) @ t["out"]

    h = norm(x, t["mlp_norm"])
    gate = h @ t["gate"]
    return x + gate / (1 + np.exp(-gate)) * (h @ t["up"]) @ t["down"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true", help="keep the data in CuPy arrays")
    inputs, arrays = make_inputs(), importlib.import_module("cupy") if parser.parse_args().gpu else np
    error = np.abs(with_cudnn(inputs, arrays) - with_numpy(inputs)).max()
    print(f"A Llama block of {BATCH} x {TOKENS} tokens in float32, on the {'CPU' if arrays is np else 'GPU'}")
    print(f"largest error against NumPy in float64: {error:.1e}")
    raise SystemExit(not error < 1e-4)
