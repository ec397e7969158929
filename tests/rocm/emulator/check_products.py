"""Holds our reading of gfx950's scaled MFMAs against the compiler's, with a bare kernel and none of the product.

python -m tests.rocm.emulator TINYGRAD gfx950 --run python -m tests.rocm.emulator.check_products
"""

import re
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from ..code_objects import CodeObject
from .machine import execute

SIDE, DEPTH, BLOCK = 64, 512, 32
TYPES = {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2, "e2m1": ml_dtypes.float4_e2m1fn}
PRODUCTS = [("e4m3", "e5m2", True), ("e2m1", "e2m1", True), ("e4m3", "e2m1", True), ("e4m3", "e4m3", False)]
"""The types of A and B, and whether B has K innermost."""


@triton.jit
def product(a, b, a_scales, b_scales, c, A: tl.constexpr, B: tl.constexpr, B_ALONG_K: tl.constexpr):
    """64 x 64 x 512, in two steps along K."""
    a_bytes: tl.constexpr = 128 if A == "e2m1" else 256
    b_bytes: tl.constexpr = 128 if B == "e2m1" else 256
    rows, sums = tl.arange(0, 64), tl.zeros((64, 64), tl.float32)
    for step in range(2):
        a_k, b_k = step * a_bytes + tl.arange(0, a_bytes), step * b_bytes + tl.arange(0, b_bytes)
        left = tl.load(a + rows[:, None] * 2 * a_bytes + a_k[None, :])
        if B_ALONG_K:
            right = tl.load(b + rows[None, :] * 2 * b_bytes + b_k[:, None])
        else:
            right = tl.load(b + rows[None, :] + b_k[:, None] * 64)
        blocks = rows[:, None] * 16 + step * 8 + tl.arange(0, 8)[None, :]
        sums = tl.dot_scaled(left, tl.load(a_scales + blocks), A, right, tl.load(b_scales + blocks), B, sums)
    tl.store(c + rows[:, None] * 64 + rows[None, :], sums)


def operand(random, kind):
    """Its bytes, its scales' bytes, and what they stand for."""
    values = (random.standard_normal((SIDE, DEPTH)) * 2).astype(TYPES[kind])
    exponents = random.integers(-3, 4, (SIDE, DEPTH // BLOCK))
    codes = values.view(np.uint8)
    if kind == "e2m1":
        codes = codes[:, ::2] | codes[:, 1::2] << 4
    return codes, (exponents + 127).astype(np.uint8), values.astype(np.float64) * 2.0 ** exponents.repeat(BLOCK, 1)


def check(a_kind, b_kind, b_along_k, side):
    random = np.random.default_rng(0)
    (a, a_scales, left), (b, b_scales, right) = operand(random, a_kind), operand(random, b_kind)
    c = np.full((SIDE, SIDE), np.nan, np.float32)
    buffers = [a, b if b_along_k else b.T.copy(), a_scales, b_scales, c]
    signature = dict(zip(product.arg_names, ["*u8"] * 4 + ["*fp32"] + ["constexpr"] * 3))
    attributes = {(place,): [["tt.divisibility", 16], ["tt.pointer_range", 32]] for place in range(len(buffers))}
    source = ASTSource(product, signature, {"A": a_kind, "B": b_kind, "B_ALONG_K": b_along_k}, attributes)
    kernel = triton.compile(source, GPUTarget("hip", "gfx950", 64), {"num_warps": 2, "matrix_instr_nonkdim": side})
    arguments = [each.ctypes.data.to_bytes(8, "little") for each in buffers] + [bytes(8)] * 2
    code, lds = CodeObject(kernel.asm["hsaco"]), kernel.metadata.shared
    execute(SimpleNamespace(kernel=code, grid=(1, 1, 1), block=(128, 1, 1), lds=lds, arguments=arguments))
    expected = left @ right.T
    np.testing.assert_allclose(c, expected, rtol=0, atol=1e-6 * abs(expected).max())
    return sorted(set(re.findall(r"v_mfma\w+|ds_read\w+_tr_\w+", kernel.asm["amdgcn"])))


if __name__ == "__main__":
    for kinds in PRODUCTS:
        for side in (16, 32):
            print(*kinds, "matches with", *check(*kinds, side), flush=True)
