"""Generates the functions through which a kernel reads its operands and writes its results.

A kernel sees a tensor as a few groups of axes, such as batch, rows and columns. It passes a coordinate for each group,
which counts the group's elements in row-major order, and then a mask for each group (True where none is needed):

    tile = A(a, batch, m[:, None], k[None, :], True, m_ok[:, None], k_ok[None, :])
    C(c, accumulator, batch, m[:, None], n[None, :], True, m_ok[:, None], n_ok[None, :])

Coordinates are Triton scalars or tensors that broadcast together. Strides, layouts, types and fused pointwise work are
all inside the function.
"""

import hashlib
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ....graph.layout import Shape, packed_strides, stride_order
from ....graph.types import DataType
from ..ir.dtypes import NATIVE_FP8
from ..ir.expressions import Epilogue, Expr, Iota, Literal, Load, Result, Scalar, Term, walk
from ..ir.launch import Fused, Native, stride
from ..ir.scalars import coarse_extent, extent, real, size
from ..ir.views import Indexing, View, temporary
from . import render, storage


class Tiling(NamedTuple):
    """How a kernel cuts one group of a `Space`. It calls the writer once for each tile, and none is empty."""

    group: int
    tiles: int
    length: int = 0
    """Tile t has the coordinates from t * length on. If this is 0, the kernel passes t as its first coordinate."""


class Space:
    """The groups of the axes of `dims`. An axis that is in no group is read at index 0.

    With `static`, the sizes that split a coordinate are compiled in, which makes that faster. The first `uniform`
    groups have one coordinate for a whole tile, and their code is then the same for every size and stride. With
    `coarse`, each stride is a `coarse_extent`.
    """

    def __init__(
        self, dims: Sequence[int], *groups: Sequence[int], static: bool = False, uniform: int = 0, coarse: bool = False
    ) -> None:
        self.dims: Shape = tuple(dims)
        self.groups, self.static, self.uniform, self.coarse = groups, static, uniform, coarse

    @property
    def sizes(self) -> Shape:
        return tuple(math.prod(self.dims[axis] for axis in group) for group in self.groups)

    def reader(self, value: Expr, native: bool = False) -> Fused:
        """`X(x, *coordinates, *masks)` gives the value in the coordinates' whole shape, and 0 where a mask is off.

        With `native`, a plain load of fp8 data gives Triton's own type for it.
        """
        view = value.view
        if native and view and view.dtype in NATIVE_FP8:
            code, every = _Code(self, [], whole_tiles=True), range(len(self.groups))
            pointers = f"{code.argument(Native(view))} + ({code.offset(view, every)})"
            code.lines.append(f"return tl.load({pointers}, {code.mask(every)}, 0.0)")
            return code.finish("read", 0)
        code = _Code(self, [value], whole_tiles=view is not None)
        result = code.names[value]
        if view is None or view.dtype == DataType.FP8_E8M0 or len(code.groups_of(view)) < len(self.groups):
            result = f"tl.where({code.mask(range(len(self.groups)))}, {result}, tl.zeros_like({result}))"
        code.lines.append(f"return tl.broadcast({result}, {' + '.join(code.coordinates)})[0]")
        return code.finish("read", 0)

    def mapper(self, epilogue: Epilogue, value: Expr, stored: bool = False) -> Fused:
        """`X(x, *results, *coordinates, *masks)` gives the value; with `stored`, as memory holds it."""
        code = _Code(self, [value])
        result = storage.encode(code.names[value], value.dtype) if stored else code.names[value]
        code.lines.append(f"return {result}")
        return code.finish("map", len(epilogue.results))

    def writer(self, epilogue: Epilogue, tilings: Sequence[Tiling] = ()) -> Fused:
        """`X(x, *results, *coordinates, *masks)` does the epilogue's stores, if it has any, after all of its loads.

        Of the terms of a reduction along some of `tilings`, it stores only each tile's totals.
        """
        loads = [expr for expr in epilogue.subexpressions if isinstance(expr, Load)]
        code, every = _Code(self, [*loads, *(value for value, _ in epilogue.stores)]), range(len(self.groups))
        last_load = max((code.line_of(expr) for expr in loads), default=0)
        totals = []
        for value, view in epilogue.stores:
            if reduced := [each for each in tilings if self._is_reduced(each.group, value)]:
                totals += self._tile_totals(code, value, reduced)
                continue
            pointer, offset = code.argument(view), code.offset(view, every)
            store = storage.store(pointer, offset, code.names[value], code.mask(every), view.dtype, view.bits)
            # Triton 3.6's layout pass can fail if a value is used again before its store.
            code.lines[max(code.line_of(value), last_load)] += f"\n    {store}"
        code.lines += totals
        return code.finish("write", len(epilogue.results), tuple(view for _, view in epilogue.stores))

    def _is_reduced(self, group: int, value: Expr) -> bool:
        if not isinstance(value, Term) or self.sizes[group] == 1:
            return False
        return all(value.source.kept_dims[axis] == 1 for axis in self.groups[group])

    def _tile_totals(self, code: "_Code", term: Expr, tilings: Sequence[Tiling]) -> list[str]:
        assert isinstance(term, Term)
        partials, dims, every = term.source, list(self.dims), range(len(self.groups))
        coordinates, masks, lines = list(code.coordinates), [f"ok{group}" for group in every], []
        for group, count, length in tilings:
            for place, axis in enumerate(self.groups[group]):
                dims[axis] = 1 if place else count
            lines += [f"tl.static_assert(i{group}.numel == {length})"] if length else []
            number = f"tl.min(i{group}) // {length}" if length else "i0"
            coordinates[group], masks[group] = f"tl.broadcast_to({number}, (1, 1))", "True"
        order = stride_order(self.dims, partials.terms.strides)
        partials.totals = temporary(dims, term.dtype, packed_strides(dims, order))
        plain = Epilogue(partials.totals.dims)
        plain.stores.append((plain.result(term.dtype), partials.totals))
        store = Space(dims, *self.groups, uniform=self.uniform).writer(plain)
        along = "".join(f"i{each.group}, " for each in tilings)
        total = f"totals.of_tile({code.names[term]}, {code.mask(every)}, ({along}), {partials.how!r})"
        return [*lines, f"{store.name}({', '.join([code.argument(store, partials), total, *coordinates, *masks])})"]


class _Code:
    def __init__(self, space: Space, values: Sequence[Expr], whole_tiles: bool = False) -> None:
        """With `whole_tiles`, a group of size 1 is loaded like any other, since a broadcast load is not pipelined."""
        self.space = space
        self.subexpressions = walk(values)
        self._general = [at < space.uniform or (whole_tiles and count == 1) for at, count in enumerate(space.sizes)]
        self.coordinates = [f"i{group}" for group in range(len(space.groups))]
        self.arguments: list[Any] = []
        self.lines: list[str] = []
        self.names: dict[Expr, str] = {}
        self._assigned: dict[str, str] = {}
        self._roles: dict[Any, str] = {}
        for expr in self.subexpressions:
            self.names[expr] = (
                render.literal(expr.value) if isinstance(expr, Literal) else self._assign(self._text(expr))
            )

    def finish(self, kind: str, results: int, stores: tuple[View, ...] = ()) -> Fused:
        masks = [f"ok{group}" for group in range(len(self.coordinates))]
        parameters = ", ".join(["p", *(f"r{index}" for index in range(results)), *self.coordinates, *masks])
        rest = f"({parameters}):\n" + "".join(f"    {line}\n" for line in self.lines or ["pass"])
        # Triton confuses functions of one name, so the name follows from the text.
        name = f"{kind}_{hashlib.blake2b(rest.encode(), digest_size=8).hexdigest()}"
        return Fused(name, f"@triton.jit\ndef {name}{rest}", tuple(self.arguments) or (0,), self.subexpressions, stores)

    def line_of(self, expr: Expr) -> int:
        return int(self.names[expr][1:])

    def argument(self, value: Any, role: Any = None) -> str:
        """One argument serves each role. Equal numbers are not merged, or the code would depend on their values."""
        if isinstance(value, int):
            return str(value)
        if (role or value) not in self._roles:
            self._roles[role or value] = f"p[{len(self.arguments)}]"
            self.arguments.append(value)
        return self._roles[role or value]

    def groups_of(self, leaf: Indexing) -> list[int]:
        """The groups on which a leaf depends."""
        whole = leaf.broadcast_to(self.space.dims)
        moves = [any(whole.strides[axis] for axis in group) for group in self.space.groups]
        return [group for group, moved in enumerate(moves) if moved or self._general[group]]

    def mask(self, groups: Sequence[int]) -> str:
        return " & ".join(f"ok{group}" for group in groups) or "True"

    def offset(self, leaf: Indexing, groups: Sequence[int]) -> str:
        """A sum of the shape of these groups' coordinates."""
        terms = [term for group in groups for term in self._terms(leaf, group)]
        if isinstance(leaf, View) and leaf.bits < 8:
            terms.append(str(leaf.offset % (8 // leaf.bits)))
        return " + ".join(terms) or "tl.full((), 0, tl.int32)"

    def _terms(self, leaf: Indexing, group: int) -> list[str]:
        runs = leaf.broadcast_to(self.space.dims).runs(self.space.groups[group]) or [(1, 0)]
        rest = f"tl.cast(i{group}, tl.int64)" if leaf.is_wide else f"i{group}"
        terms = []
        for run, (count, step) in reversed(list(enumerate(runs))):
            index = rest
            if run:
                length = count if self.space.static else extent(count) if step == 1 else size(count)
                divisor = self.argument(length, (leaf, group, run, "size"))
                index, rest = f"{rest} % {divisor}", f"{rest} // {divisor}"
            if not isinstance(leaf, View):
                factor = step if step in (0, 1) else size(step)
            elif self.space.coarse and (self._general[group] or step not in (0, 1)):
                factor = coarse_extent(step, leaf.is_wide)
            else:
                factor = extent(step, leaf.vector) if self._general[group] else stride(leaf, step)
            if factor or len(runs) == 1:
                terms.append(f"{index} * {self.argument(factor, (leaf, group, run))}")
        return terms

    def _text(self, expr: Expr) -> str:
        operands = [self.names[operand] for operand in expr.operands]
        carrier = storage.STORAGE[expr.dtype].carrier
        match expr:
            case Result() if expr.source.hides_results:
                if expr.dtype.is_integer:
                    return f"tl.maximum(r{expr.index}, {1 - 2**31})"
                return f"r{expr.index} * {self.argument(real(1.0), 'one')}"
            case Result():
                return f"r{expr.index}"
            case Term():
                expr.source.totals = None
                return operands[0]
            case Scalar():
                return f"{self.argument(expr.source)}.to({carrier})"
            case Iota(source=leaf):
                start = self.argument(size(leaf.offset), (leaf, "start")) if leaf.offset else "0"
                return f"tl.cast({self.offset(leaf, self.groups_of(leaf))} + {start}, {carrier})"
            case Load(source=view):
                groups = list(range(len(self.coordinates))) if operands else self.groups_of(view)
                offset = " + ".join([self.offset(view, groups), *operands])
                return storage.load(self.argument(view), offset, self.mask(groups), view.dtype, view.bits)
        return render.operation(expr, operands)

    def _assign(self, text: str) -> str:
        if text not in self._assigned:
            self._assigned[text] = f"t{len(self._assigned)}"
            self.lines.append(f"{self._assigned[text]} = {text}")
        return self._assigned[text]
