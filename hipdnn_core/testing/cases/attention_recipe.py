"""Declares an attention graph from a list of options, so that rows and tests can combine them freely."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from ...graph.layout import packed_strides
from ...graph.types import DataType, TensorReordering
from ...ops.attention import DiagonalAlignment
from ..execution import build_reference, run_plan
from .table import Builder

SOFT_CAP = 1.5
DROPOUT = 0.25
_INT32 = DataType.INT32
_SCALAR = (1, 1, 1, 1)


@dataclass(frozen=True)
class Recipe:
    backward: bool = False
    batch: int = 2
    heads: tuple[int, int, int] = (2, 2, 2)
    queries: int = 37
    keys: int = 45
    depth: tuple[int, int] = (16, 16)
    scale: float = 0.25
    scale_from: Literal["value", "host", "device"] = "value"
    left: int | None = None
    right: int | None = None
    bottom_right: bool = False
    lengths: tuple[tuple[int, ...], tuple[int, ...]] | None = None
    cumulative: bool = False
    ragged: bool = False
    page: int | None = None
    bias: tuple[int, ...] | None = None
    alibi: bool = False
    sink: bool = False
    block_mask: bool = False
    dropout: Literal["seed", "mask", None] = None
    score_mod: bool = False
    """Caps the scores softly, then hides the keys whose distance from the query is a multiple of 5."""
    row_outputs: tuple[str, ...] = ("stats",)
    log2: bool = False
    scaling: Literal["tensor", "block", None] = None

    def declare(self, c: Builder, given: dict[str, np.ndarray] | None = None) -> "Declared":
        """`given` replaces drawn inputs, by name."""
        return Declared(self, c, given or {})


class Declared:
    """One recipe's graph. `data` has the value of each input as a dense float64 array, before any scale."""

    def __init__(self, recipe: Recipe, c: Builder, given: dict[str, np.ndarray]) -> None:
        self.recipe, self.c, self.data = recipe, c, dict(given)
        self.outputs: dict[str, Any] = {}
        self.wide = DataType.BFLOAT16 if recipe.scaling else c.dtype
        self._real = DataType.DOUBLE if c.dtype == DataType.DOUBLE else DataType.FLOAT
        self._rows = recipe.batch, recipe.heads[0], recipe.queries
        options = self._operands() | self._masks() | self._dropout()
        if recipe.backward:
            self._backward(options)
        else:
            self._forward(options)

    def length(self, name: str) -> tuple[int, ...]:
        r, side = self.recipe, int(name in ("k", "v", "k_T", "dk", "dv"))
        return r.lengths[side] if r.lengths else ((r.queries, r.keys)[side],) * r.batch

    def is_ragged(self, name: str) -> bool:
        return self.recipe.ragged and not (self.recipe.page and name in "kv")

    def tokens(self, name: str, dense: np.ndarray) -> np.ndarray:
        """The rows that exist, as they lie in a ragged buffer."""
        return np.concatenate([rows[:, :n].swapaxes(0, 1).ravel() for rows, n in zip(dense, self.length(name))])

    def _draw(self, name: str, dims: tuple[int, ...], dtype: DataType, values: Any = None) -> np.ndarray:
        drawn = self.data.get(name, self.c.random.standard_normal(dims) if values is None else values)
        self.data[name] = np.broadcast_to(drawn, dims).astype(dtype.numpy).astype(np.float64)
        return self.data[name]

    def _input(self, name: str, dims: tuple[int, ...], dtype: DataType, values: Any = None) -> Any:
        return self.c.input(dims, dtype, self._draw(name, dims, dtype, values))

    def _integers(self, values: Any, dtype: DataType = _INT32) -> Any:
        return self.c.input((len(values), 1, 1, 1), dtype, np.reshape(values, (-1, 1, 1, 1)), _SCALAR)

    def _offsets(self, name: str, dims: tuple[int, ...]) -> Any:
        return self._integers(np.cumsum([0, *self.length(name)]) * dims[1] * dims[3], DataType.INT64)

    def _sequences(self, name: str, dims: tuple[int, ...], dtype: DataType) -> Any:
        dense = self._draw(name, dims, dtype)
        if self.is_ragged(name):
            flat = np.append(self.tokens(name, dense), np.nan)
            tensor = self.c.input(dims, dtype, flat, packed_strides(dims, (0, 2, 1, 3)))
            return tensor.set_ragged_offset(self._offsets(name, dims))
        exists = np.arange(dims[2])[:, None] < np.reshape(self.length(name), (-1, 1, 1, 1))
        dense = np.where(exists, dense, np.nan)
        return self._paged(name, dense) if self.recipe.page and name in "kv" else self.c.input(dims, dtype, dense)

    def _paged(self, name: str, dense: np.ndarray) -> Any:
        (batch, heads, keys, depth), size = dense.shape, self.recipe.page or 1
        count = -(-keys // size)
        table = self.c.random.permutation(batch * count + 1)[1:].reshape(batch, 1, count, 1)
        padded = np.pad(dense, [(0, 0), (0, 0), (0, count * size - keys), (0, 0)], constant_values=np.nan)
        pages = np.full((batch * count + 1, heads, size, depth), np.nan)
        pages[table[:, 0, :, 0]] = padded.reshape(batch, heads, count, size, depth).swapaxes(1, 2)
        self._tables[f"page_table_{name}"] = self.c.input(table.shape, _INT32, table)
        return self.c.input(pages.shape, values=pages)

    def _operands(self) -> dict[str, Any]:
        r, self._tables = self.recipe, dict[str, Any]()
        sizes = zip("qkv", r.heads, (r.queries, r.keys, r.keys), (r.depth[0], *r.depth))
        options = {name: self._sequences(name, (r.batch, *dims), self.c.dtype) for name, *dims in sizes}
        if r.page:
            options |= self._tables | {"max_seq_len_kv": r.keys}
        if r.scale_from == "value":
            return options | {"attn_scale_value": r.scale}
        scale = self._input("scale", _SCALAR, self._real, r.scale)
        return options | {"scale": scale.set_is_pass_by_value(r.scale_from == "host")}

    def _masks(self) -> dict[str, Any]:
        r, c = self.recipe, self.c
        alignment = DiagonalAlignment.BOTTOM_RIGHT if r.bottom_right else DiagonalAlignment.TOP_LEFT
        options: dict[str, Any] = {"left_bound": r.left, "right_bound": r.right, "diagonal_alignment": alignment}
        for side, lengths in zip(("q", "kv"), r.lengths or ()):
            options["padding_mask"] = True
            listed = self._integers(np.cumsum([0, *lengths]) if r.cumulative else lengths)
            options[f"{'cu_' * r.cumulative}seq_len_{side}"] = listed
        if r.bias:
            options["attn_mask"] = self._input("bias", r.bias, self.wide)
        if r.alibi:
            options["alibi_mask"] = True
        if r.sink:
            options["sink_token"] = self._input("sink", (1, r.heads[0], 1, 1), self._real)
        if r.block_mask:
            dims = (*self._rows[:2], -(-r.queries // 128), -(-r.keys // 1024))
            options["block_mask"] = self._input("block_mask", dims, DataType.UINT8, c.random.integers(0, 256, dims))
        if r.score_mod:
            cap = _SoftCap(c)
            options["score_mod"] = cap.forward
            if r.backward:
                options["score_mod_bprop"] = cap.backward
        return options

    def _dropout(self) -> dict[str, Any]:
        r, dims = self.recipe, (*self._rows, self.recipe.keys)
        if r.dropout == "seed":
            seed, offset = (self._integers([value], DataType.INT64) for value in (2**40 + 7, 12))
            return {"dropout_probability": DROPOUT, "seed": seed, "offset": offset}
        if r.dropout == "mask":
            mask = self._input("kept", dims, self.wide, self.c.random.random(dims) > DROPOUT)
            options = {"dropout_mask": mask, "dropout_scale": self.c.scalar(1 / (1 - DROPOUT), dtype=self._real)}
            if r.backward:
                options["dropout_scale_inv"] = self.c.scalar(1 - DROPOUT, dtype=self._real)
            return options
        return {}

    def _scales(self, options: dict[str, Any], names: str, along_sequence: str = "") -> dict[str, Any]:
        """The descales of fp8 or MXFP8 operands."""
        scales = {}
        for name in names.split():
            port, dims = f"descale_{name}", options[name].get_dim()
            if self.recipe.scaling == "tensor":
                scales[port] = self._input(port, _SCALAR, self._real, self.c.random.uniform(0.6, 1.2))
            else:
                scales[port] = self._block_scales(port, dims, name in along_sequence.split())
        return scales

    def _block_scales(self, port: str, dims: list[int], along_sequence: bool) -> Any:
        batch, heads, rows, summed = (*dims[:2], dims[3], dims[2]) if along_sequence else dims
        padded = batch, heads, -(-rows // 128) * 128, -(-summed // 128) * 4
        scales = 2.0 ** self.c.random.integers(-1, 2, padded)
        spread = scales.repeat(32, 3)[:, :, :rows, :summed]
        self.data.setdefault(port, spread.mT if along_sequence else spread)
        tiled = scales.reshape(batch, heads, -1, 4, 32, padded[3] // 4, 4).transpose(0, 1, 2, 5, 4, 3, 6)
        # Along the sequence, the first 128 rows of every head come before the next 128 of any.
        stored = np.moveaxis(tiled, 2, 0).reshape(padded).mT if along_sequence else tiled.reshape(padded)
        strides = packed_strides(stored.shape, (0, 1, 3, 2) if along_sequence else None)
        tensor = self.c.input(stored.shape, DataType.FP8_E8M0, stored, strides)
        return tensor.set_reordering_type(TensorReordering.F8_128x4)

    def _factors(self, **values: float) -> dict[str, Any]:
        return {port: self._input(port, _SCALAR, self._real, value) for port, value in values.items()}

    def _output(self, name: str, tensor: Any, dims: tuple[int, ...], dtype: DataType, by_rows: bool = True) -> Any:
        """Without a tensor, one is made to be passed to the op."""
        if tensor is None:
            tensor = self.c.graph.tensor(dims)
        ragged = by_rows and self.is_ragged(name)
        strides = packed_strides(dims, (0, 2, 1, 3)) if ragged else None
        self.outputs[name] = self.c.output(tensor, dims, dtype, strides, self.c.dtype)
        return tensor.set_ragged_offset(self._offsets(name, dims)) if ragged else tensor

    def _add(self, op: str, outputs: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
        """Names here are NVIDIA's, such as dO and q_T. The core's ports are the same in lower case."""
        made: dict[str, Any] = self.c.graph.node(op, outputs, **{name.lower(): x for name, x in options.items()})
        return made

    def _forward(self, options: dict[str, Any]) -> None:
        r, stats_dims = self.recipe, (*self._rows, 1)
        options |= {"generate_stats": "stats" in r.row_outputs, "stats_use_log2": r.log2}
        wanted = {
            name: None if name == "stats" else self._output(name, None, stats_dims, self._real)
            for name in r.row_outputs
        }
        if r.dropout == "seed":
            wanted["rng_dump"] = self._output("kept", None, (*self._rows, r.keys), self._real, by_rows=False)
        maxima = {None: (), "tensor": ("amax_o", "amax_s"), "block": ("amax_o",)}[r.scaling]
        if r.scaling == "tensor":
            options |= self._factors(scale_s=32, descale_s=1 / 32, scale_o=2)
        if r.scaling:
            options |= self._scales(options, "q k v", "v") | {"mma_core_mode": DataType.FP8_E4M3}
        made = self._add("sdpa", wanted | dict.fromkeys(maxima), options)
        self._output("o", made["o"], (*self._rows, r.depth[1]), self.c.dtype if r.scaling == "tensor" else self.wide)
        if "stats" in made:
            self._output("stats", made["stats"], stats_dims, self._real)
        for name in maxima:
            self._output(name, made[name], _SCALAR, self._real, by_rows=False)

    def _backward(self, options: dict[str, Any]) -> None:
        r, dims = self.recipe, (*self._rows, self.recipe.depth[1])
        options["dO"] = self._sequences("dO", dims, self.c.dtype)
        if r.scaling == "tensor":
            options |= self._scales(options, "q k v dO") | self._factors(scale_s=32, descale_s=1 / 32, descale_o=0.5)
            options |= self._factors(scale_dP=16, descale_dP=1 / 16, scale_dQ=2, scale_dK=4, scale_dV=0.5)
        elif r.scaling:
            for name in ("q", "k", "dO"):
                options[f"{name}_T"] = self._sequences(f"{name}_T", self.data[name].shape, self.c.dtype)
            options |= self._scales(options, "q k v dO q_T k_T dO_T", "q_T k_T dO_T")
            options["dO_f16"] = self._sequences("dO_f16", dims, self.wide)
        self._run_forward()
        o_type = self.c.dtype if r.scaling == "tensor" else self.wide
        options["o"] = self._sequences("o", dims, o_type)
        options["stats"] = self._sequences("stats", (*self._rows, 1), self._real)
        wanted = {}
        if r.bias:
            wanted["dbias"] = self._output("dbias", None, r.bias, self.wide, by_rows=False)
        if r.sink:
            wanted["dsink_token"] = self._output("dsink", None, (1, r.heads[0], 1, 1), self._real, by_rows=False)
        maxima = [f"amax_d{name}" for name in {None: "", "tensor": "qkvp", "block": "qkv"}[r.scaling]]
        made = self._add("sdpa_backward", wanted | dict.fromkeys(maxima), options)
        for name in "qkv":
            self._output(f"d{name}", made[f"d{name}"], self.data[name].shape, o_type)
        for name in maxima:
            self._output(name, made[name], _SCALAR, self._real, by_rows=False)

    def _run_forward(self) -> None:
        """The inputs `o` and `stats`, and the dropout mask, from the reference engine."""
        plain = replace(self.recipe, backward=False, ragged=False, scaling=None, row_outputs=("stats",))
        given = self.data | {name: self.data[name] * self.data.get(f"descale_{name}", 1) for name in "qkv"}
        c = Builder(self._real, "packed")
        outputs = plain.declare(c, given).outputs
        results = run_plan(build_reference(c.lowered()), c.inputs)
        self.data |= {name: results[tensor.get_uid()] for name, tensor in outputs.items()}
        self.data["o"] = self.data["o"] / self.data.get("descale_o", 1)


class _SoftCap:
    def __init__(self, c: Builder) -> None:
        self._cap, self._hidden = c.scalar(SOFT_CAP), c.scalar(-np.inf)
        self._period = c.input(_SCALAR, _INT32, np.full(_SCALAR, 5))

    def forward(self, graph: Any, score: Any) -> Any:
        self._ratio = graph.div(score, self._cap)
        row, column = (graph.gen_index(score, axis=axis).set_data_type(_INT32) for axis in (2, 3))
        distance = graph.sub(row, column, _INT32).set_data_type(_INT32)
        periods = graph.div(distance, self._period, _INT32).set_data_type(_INT32)
        multiple = graph.mul(periods, self._period, _INT32).set_data_type(_INT32)
        hide = graph.cmp_eq(multiple, distance).set_data_type(DataType.BOOLEAN)
        return graph.binary_select(self._hidden, graph.mul(graph.tanh(self._ratio), self._cap), hide)

    def backward(self, graph: Any, gradient: Any) -> Any:
        return graph.tanh_backward(gradient, self._ratio)
