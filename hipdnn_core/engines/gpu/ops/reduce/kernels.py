"""Kernels that reduce the columns of each row, and then write what follows from the totals.

Rows are the axes that a reduction keeps and columns are those that it removes, however they lie in memory. The loaders
ROW, COLUMN and ELEMENT each give a tuple of the values that vary in that way. Every other generated function is
arithmetic on the three tuples, and a round's totals are appended to the row's:

- FIRST and SECOND give the terms of a round, which are combined as `sum`, `sums` (two at once), `product`, `max` or
  `min`;
- S stores a result for each row and Y one for each element;
- DOWN gives the terms of column sums, and A stores one program's partial sums.
"""

# Triton has no lists, so tuples grow.
# mypy: disable-error-code="assignment"

import triton
import triton.language as tl

from ...codegen.kernels import functions, totals


@triton.jit
def _add_pairs(a, b, c, d):
    return a + c, b + d


@triton.jit
def _start(HOW: tl.constexpr, TYPE: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    """Each thread combines its own terms, so that threads need to meet only once, in `_finish`."""
    running = (tl.broadcast_to(totals.neutral(HOW, TYPE), (BM, BN)),)
    if HOW == "sums":
        running = running + running
    return running


@triton.jit
def _take(running, terms, ok, HOW: tl.constexpr):
    taken = ()
    for index in tl.static_range(len(running)):
        so_far, term = running[index], terms[index]
        if HOW == "max":
            combined = functions.maximum(so_far, term)
        elif HOW == "min":
            combined = functions.minimum(so_far, term)
        elif HOW == "product":
            combined = so_far * term
        else:
            combined = so_far + term
        taken += (tl.where(ok, combined, so_far),)
    return taken


@triton.jit
def _finish(running, AXIS: tl.constexpr, HOW: tl.constexpr):
    if HOW == "sums":
        finished = tl.reduce(running, AXIS, _add_pairs, keep_dims=True)
    else:
        finished = (totals.along(running[0], AXIS, HOW),)
    return finished


@triton.jit
def _persistent_round(
    f, F: tl.constexpr, HOW: tl.constexpr, TYPE: tl.constexpr, of_row, of_columns, elements, m, ns, m_ok, ns_ok
):
    running = _start(HOW, TYPE, m.shape[0], ns[0].shape[1])
    for k in tl.static_range(len(ns)):
        running = _take(running, F(f, of_row, of_columns[k], elements[k], m, ns[k], m_ok, ns_ok[k]), ns_ok[k], HOW)
    return of_row + _finish(running, 1, HOW)


@triton.jit
def _spread(index, BM: tl.constexpr, BN: tl.constexpr, IS_INNERMOST: tl.constexpr):
    """A load of one row or column along the innermost axis has a layout of its own, and the compiler would move whole
    tiles there through shared memory. With the tile's shape, the load gets the tile's layout."""
    return tl.broadcast_to(index, (BM, BN)) if IS_INNERMOST else index


@triton.jit
def _rows_of(run, tile, rows, BM: tl.constexpr):
    within = tile * BM + tl.arange(0, BM)[:, None]
    return run * rows + within, within < rows


@triton.jit
def _load_rows(row, ROW: tl.constexpr, element, ELEMENT: tl.constexpr, run, tile, rows, ns, ns_ok, BM: tl.constexpr):
    m, m_ok = _rows_of(run, tile, rows, BM)
    elements = ()
    for k in tl.static_range(len(ns)):
        elements += (ELEMENT(element, m, ns[k], m_ok, ns_ok[k]),)
    return ROW(row, m, tile, m_ok, True), elements


@triton.jit
def persistent_reduction(
    row, ROW: tl.constexpr, column, COLUMN: tl.constexpr, element, ELEMENT: tl.constexpr,
    first, FIRST: tl.constexpr, FIRST_HOW: tl.constexpr, second, SECOND: tl.constexpr, SECOND_HOW: tl.constexpr,
    s, S: tl.constexpr, y, Y: tl.constexpr, down, DOWN: tl.constexpr, DOWN_HOW: tl.constexpr, a, A: tl.constexpr,
    rows, columns, programs, TYPE: tl.constexpr, INDEX: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr,
    K: tl.constexpr, MASK_TAIL: tl.constexpr, SPREAD: tl.constexpr, GRID_STRIDE: tl.constexpr, PREFETCH: tl.constexpr,
    STAGES: tl.constexpr,
):  # fmt: skip
    """Holds BM rows in registers, as K pieces of BN columns, so that memory is read once.

    `programs` share each run of `rows` rows. With GRID_STRIDE, they are fewer than its tiles, and with PREFETCH each
    loads its next tile into registers before it works on the present one.
    """
    program = tl.program_id(0).to(INDEX)
    run, first_tile = (program // programs, program % programs) if DOWN is not None else (0, program)
    ns, ns_ok, of_columns = (), (), ()
    for k in tl.static_range(K):
        n = k * BN + tl.arange(0, BN)[None, :]
        ns += (n,)
        ns_ok += (n < columns if MASK_TAIL and k == K - 1 else tl.full((1, BN), True, tl.int1),)
        of_columns += (COLUMN(column, program, _spread(n, BM, BN, SPREAD), True, ns_ok[k]),)
    sums = _start(DOWN_HOW, TYPE, BM, BN)
    shares = ()
    for _ in tl.static_range(K):
        shares += (sums,)

    if PREFETCH:
        prefetched = _load_rows(row, ROW, element, ELEMENT, run, first_tile, rows, ns, ns_ok, BM)
    for step in tl.range(tl.cdiv(tl.cdiv(rows, BM) - first_tile, programs) if GRID_STRIDE else 1, num_stages=STAGES):
        tile = first_tile + step * programs
        m, m_ok = _rows_of(run, tile, rows, BM)
        if PREFETCH:
            of_row, elements = prefetched
            prefetched = _load_rows(row, ROW, element, ELEMENT, run, tile + programs, rows, ns, ns_ok, BM)
        else:
            of_row, elements = _load_rows(row, ROW, element, ELEMENT, run, tile, rows, ns, ns_ok, BM)
        after_first = _persistent_round(first, FIRST, FIRST_HOW, TYPE, of_row, of_columns, elements, m, ns, m_ok, ns_ok)
        if SECOND is not None:
            known = _persistent_round(
                second, SECOND, SECOND_HOW, TYPE, after_first, of_columns, elements, m, ns, m_ok, ns_ok
            )
        else:
            known = after_first
        grown = ()
        for k in tl.static_range(K):
            if Y is not None:
                Y(y, known, of_columns[k], elements[k], m, _spread(ns[k], BM, BN, SPREAD), m_ok, ns_ok[k])
            if DOWN is not None:
                terms = DOWN(down, known, of_columns[k], elements[k], m, ns[k], m_ok, ns_ok[k])
                grown += (_take(shares[k], terms, m_ok, DOWN_HOW),)
        if DOWN is not None:
            shares = grown
        if S is not None:
            S(s, known, 0, 0, m, program * 0, m_ok, True)

    if DOWN is not None:
        for k in tl.static_range(K):
            A(a, _finish(shares[k], 0, DOWN_HOW), 0, 0, program, ns[k], True, ns_ok[k])


@triton.jit
def _load_block(column, COLUMN: tl.constexpr, element, ELEMENT: tl.constexpr, m, m_ok, n, columns, K: tl.constexpr):
    """All of a block's loads come before its stores, so that they can be in flight together."""
    pieces = ()
    for k in tl.static_range(K):
        at = n + k * n.shape[1]
        ok = at < columns
        pieces += ((at, ok, COLUMN(column, m, at, m_ok, ok), ELEMENT(element, m, at, m_ok, ok)),)
    return pieces


@triton.jit
def _looped_round(
    f, F: tl.constexpr, HOW: tl.constexpr, TYPE: tl.constexpr, of_row, column, COLUMN: tl.constexpr,
    element, ELEMENT: tl.constexpr, m, m_ok, columns, split, splits, BN: tl.constexpr, K: tl.constexpr,
    STAGES: tl.constexpr, y, Y: tl.constexpr,
):  # fmt: skip
    running = _start(HOW, TYPE, m.shape[0], BN)
    for block in tl.range(split, tl.cdiv(columns, K * BN), splits, num_stages=STAGES):
        start = block * (K * BN) + tl.arange(0, BN)[None, :]
        pieces = _load_block(column, COLUMN, element, ELEMENT, m, m_ok, start, columns, K)
        for k in tl.static_range(K):
            n, n_ok, of_column, elements = pieces[k]
            running = _take(running, F(f, of_row, of_column, elements, m, n, m_ok, n_ok), n_ok, HOW)
            if Y is not None:
                Y(y, of_row, of_column, elements, m, n, m_ok, n_ok)
    return _finish(running, 1, HOW)


@triton.jit
def looped_reduction(
    row, ROW: tl.constexpr, column, COLUMN: tl.constexpr, element, ELEMENT: tl.constexpr,
    first, FIRST: tl.constexpr, FIRST_HOW: tl.constexpr, second, SECOND: tl.constexpr, SECOND_HOW: tl.constexpr,
    s, S: tl.constexpr, y, Y: tl.constexpr, rows, columns, splits, TYPE: tl.constexpr, INDEX: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr, K: tl.constexpr, STAGES: tl.constexpr, ONE_PASS: tl.constexpr,
    SPREAD_ROWS: tl.constexpr,
):  # fmt: skip
    """Walks along BM rows in blocks of K * BN columns, once for each round and once more for Y.

    `splits` programs take the blocks in turn, and S gets the program's number among them as its column. With
    ONE_PASS, Y needs no totals and is done during the only round. Otherwise it needs rows that are not split, and goes
    backwards, to start with what the last round left in the cache.
    """
    program, tiles = tl.program_id(0).to(INDEX), tl.cdiv(rows, BM)
    split = program // tiles
    m = program % tiles * BM + tl.arange(0, BM)[:, None]
    m_ok = m < rows
    of_row, spread = ROW(row, m, split, m_ok, True), ROW(row, _spread(m, BM, BN, SPREAD_ROWS), split, m_ok, True)
    found = _looped_round(
        first, FIRST, FIRST_HOW, TYPE, spread, column, COLUMN, element, ELEMENT, m, m_ok, columns, split, splits,
        BN, K, STAGES, y, Y if ONE_PASS else None,
    )  # fmt: skip
    if SECOND is not None:
        found += _looped_round(
            second, SECOND, SECOND_HOW, TYPE, spread + found, column, COLUMN, element, ELEMENT, m, m_ok, columns, split,
            splits, BN, K, STAGES, y, None,
        )  # fmt: skip
    if S is not None:
        S(s, of_row + found, 0, 0, m, split, m_ok, True)
    if Y is not None and not ONE_PASS:
        blocks = tl.cdiv(columns, K * BN)
        for block in tl.range(blocks, num_stages=STAGES):
            start = (blocks - 1 - block) * (K * BN) + tl.arange(0, BN)[None, :]
            pieces = _load_block(column, COLUMN, element, ELEMENT, m, m_ok, start, columns, K)
            for k in tl.static_range(K):
                n, n_ok, of_column, elements = pieces[k]
                Y(y, spread + found, of_column, elements, m, n, m_ok, n_ok)


@triton.jit
def elementwise_pass(
    row, ROW: tl.constexpr, column, COLUMN: tl.constexpr, element, ELEMENT: tl.constexpr, y, Y: tl.constexpr,
    rows, columns, INDEX: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, K: tl.constexpr, SPREAD_ROWS: tl.constexpr,
):  # fmt: skip
    """Y alone, for rows that were split: a program for each block, the last blocks first."""
    program, tiles = (tl.num_programs(0) - 1 - tl.program_id(0)).to(INDEX), tl.cdiv(rows, BM)
    m = program % tiles * BM + tl.arange(0, BM)[:, None]
    m_ok, start = m < rows, program // tiles * (K * BN) + tl.arange(0, BN)[None, :]
    pieces = _load_block(column, COLUMN, element, ELEMENT, m, m_ok, start, columns, K)
    of_row = ROW(row, _spread(m, BM, BN, SPREAD_ROWS), program, m_ok, True)
    for k in tl.static_range(K):
        n, n_ok, of_column, elements = pieces[k]
        Y(y, of_row, of_column, elements, m, n, m_ok, n_ok)


@triton.jit
def _pick(ok, taken, others):
    picked = ()
    for stream in tl.static_range(len(taken)):
        picked += (tl.where(ok, taken[stream], others[stream]),)
    return picked


@triton.jit
def _shaped(values, BM: tl.constexpr, BN: tl.constexpr):
    tiles = ()
    for stream in tl.static_range(len(values)):
        tiles += (tl.broadcast_to(values[stream], (BM, BN)),)
    return tiles


@triton.jit
def _gathered(values, columns):
    gathered = ()
    for stream in tl.static_range(len(values)):
        value = values[stream]
        gathered += (tl.gather(value.to(tl.int32) if value.dtype == tl.int1 else value, columns, 1).to(value.dtype),)
    return gathered


@triton.jit
def fold(
    x, X: tl.constexpr, identity, IDENTITY: tl.constexpr, combine, COMBINE: tl.constexpr, bounds, BOUNDS: tl.constexpr,
    y, Y: tl.constexpr, rows, INDEX: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, LEVELS: tl.constexpr,
):  # fmt: skip
    """Reduces a tuple of streams with any function. A program takes BM rows, and the columns of one segment."""
    program, tiles = tl.program_id(0).to(INDEX), tl.cdiv(rows, BM)
    segment = program // tiles
    m = program % tiles * BM + tl.arange(0, BM)[:, None]
    first, last = BOUNDS(bounds, segment, True)
    running = _shaped(IDENTITY(identity), BM, BN)
    for start in range(first.to(INDEX), last.to(INDEX), BN):
        n = start + tl.arange(0, BN)[None, :]
        terms = _shaped(X(x, m, n, m < rows, n < last), BM, BN)
        running = _pick(n < last, COMBINE(combine, running, terms), running)
    # A butterfly, since `tl.reduce` takes no function that has arguments of its own. Halving the tile with `tl.split`
    # would gather each row in one thread, and take minutes to compile.
    column = tl.broadcast_to(tl.arange(0, BN)[None, :], (BM, BN))
    for level in range(LEVELS):
        running = _shaped(COMBINE(combine, running, _gathered(running, column ^ (1 << level))), BM, BN)
    Y(y, running, segment, tl.broadcast_to(m, (BM, BN)), True, (m < rows) & (column == 0))
