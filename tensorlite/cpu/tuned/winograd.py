"""3×3 convolution by Winograd's F(2×2, 3×3): 16 multiplications for a 2×2 tile of outputs, instead of 36.

    Y = Aᵀ [(G w Gᵀ) ⊙ (Bᵀ x B)] A

Summed over channels, the ⊙ is 16 matrix products, one for each position in the transformed 4×4 tile. Tiles go
through in blocks that stay in the cache. Transformed arrays are (16, rows, channels), with `plane` floats between
positions and the channels rounded up to whole registers. Images are channels-last.

`shape` is (n, height, width, in channels, out channels, top padding, left padding, out height, out width,
tiles down, tiles across).
"""

from typing import Any

from tensorlite.cpu.runtime.kernels import LANES, Bytes, Floats, Longs, advance, helper, kernel, subroutine
from tensorlite.cpu.tuned.matrices import multiply
from tensorlite.cpu.tuned.sparse import contend
from tensorlite.cpu.tuned.vectors import load, load_first, store, store_bytes, store_first, zeros


def whole_registers(channels: int) -> int:
    return -(-channels // LANES) * LANES


_whole = helper(whole_registers)


@helper
def _store4(array: Floats, at: int, step: int, four: Any) -> None:
    store(array, at, four[0])
    store(array, at + step, four[1])
    store(array, at + 2 * step, four[2])
    store(array, at + 3 * step, four[3])


@helper
def _load4(array: Floats, at: int, step: int) -> Any:
    return load(array, at, 1), load(array, at + step, 1), load(array, at + 2 * step, 1), load(array, at + 3 * step, 1)


# The three transforms along one axis, and their transposes, which the backward pass needs.
@helper
def _g(a: Any, b: Any, c: Any) -> Any:
    return a, (a + c + b) * 0.5, (a + c - b) * 0.5, c


@helper
def _g_back(a: Any, b: Any, c: Any, d: Any) -> Any:
    return a + (b + c) * 0.5, (b - c) * 0.5, (b + c) * 0.5 + d


@helper
def _b(a: Any, b: Any, c: Any, d: Any) -> Any:
    return a - c, b + c, c - b, d - b


@helper
def _b_back(a: Any, b: Any, c: Any, d: Any) -> Any:
    return a, b - c - d, b + c - a, d


@helper
def _a(a: Any, b: Any, c: Any, d: Any) -> Any:
    return a + b + c, b - c + d


@helper
def _a_back(a: Any, b: Any) -> Any:
    return a, a + b, a - b, b


@helper
def _taps(w: Floats, at: int, step: int, count: int) -> Any:
    return _g(load_first(w, at, count), load_first(w, at + step, count), load_first(w, at + 2 * step, count))


@kernel
def transform_filters(w: Floats, tap_step: int, row_step: int, u: Floats, plane: int, rows: int, columns: int) -> None:
    """u (16, rows, columns) = G w Gᵀ, where tap t of w[i, j] is at t·tap_step + i·row_step + j."""
    for row in range(rows):
        for j in range(0, columns, LANES):
            at, out, count = row * row_step + j, row * _whole(columns) + j, columns - j
            p, q = _taps(w, at, 3 * tap_step, count), _taps(w, at + tap_step, 3 * tap_step, count)
            r = _taps(w, at + 2 * tap_step, 3 * tap_step, count)
            _store4(u, out, plane, _g(p[0], q[0], r[0]))
            _store4(u, out + 4 * plane, plane, _g(p[1], q[1], r[1]))
            _store4(u, out + 8 * plane, plane, _g(p[2], q[2], r[2]))
            _store4(u, out + 12 * plane, plane, _g(p[3], q[3], r[3]))


@helper
def _store3(dw: Floats, at: int, step: int, three: Any, count: int) -> None:
    store_first(dw, at, three[0], count)
    store_first(dw, at + step, three[1], count)
    store_first(dw, at + 2 * step, three[2], count)


@kernel
def restore_filters(du: Floats, plane: int, dw: Floats, co: int, ci: int) -> None:
    """dw (co, 3, 3, ci) = Gᵀ du G, from du (16, co, ci)."""
    for row in range(co):
        for j in range(0, ci, LANES):
            at, out = row * _whole(ci) + j, row * 9 * ci + j
            p, q = _g_back(*_load4(du, at, plane)), _g_back(*_load4(du, at + 4 * plane, plane))
            r, s = _g_back(*_load4(du, at + 8 * plane, plane)), _g_back(*_load4(du, at + 12 * plane, plane))
            _store3(dw, out, 3 * ci, _g_back(p[0], q[0], r[0], s[0]), ci - j)
            _store3(dw, out + ci, 3 * ci, _g_back(p[1], q[1], r[1], s[1]), ci - j)
            _store3(dw, out + 2 * ci, 3 * ci, _g_back(p[2], q[2], r[2], s[2]), ci - j)


@helper
def _locate(shape: Longs, tile: int) -> Any:
    """A tile's image, and the row and column of its first output."""
    band = tile // shape[10]
    image = band // shape[9]
    return image, 2 * (band - image * shape[9]), 2 * (tile - band * shape[10])


@helper
def _input_tile(shape: Longs, tile: int) -> Any:
    """Where a tile's 4×4 inputs start, and which of them lie in the image: bit 4·row + column."""
    image, top, left = _locate(shape, tile)
    top, left, across, inside = top - shape[5], left - shape[6], 0, 0
    for i in range(4):
        across |= (0 <= left + i < shape[2]) << i
    for i in range(4):
        inside |= across << 4 * i if 0 <= top + i < shape[1] else 0
    return ((image * shape[1] + top) * shape[2] + left) * shape[3], inside


@helper
def _read(x: Floats, at: int, inside: int, count: int) -> Any:
    return load_first(x, at, count) if inside & 1 else zeros(1)


@helper
def _read_row(x: Floats, at: int, ci: int, inside: int, count: int) -> Any:
    a, b = _read(x, at, inside, count), _read(x, at + ci, inside >> 1, count)
    return _b(a, b, _read(x, at + 2 * ci, inside >> 2, count), _read(x, at + 3 * ci, inside >> 3, count))


@helper
def _transform_tile(x: Floats, at: int, line: int, ci: int, inside: int, count: int, v: Floats, plane: int) -> None:
    p, q = _read_row(x, at, ci, inside, count), _read_row(x, at + line, ci, inside >> 4, count)
    r, s = _read_row(x, at + 2 * line, ci, inside >> 8, count), _read_row(x, at + 3 * line, ci, inside >> 12, count)
    _store4(v, 0, 4 * plane, _b(p[0], q[0], r[0], s[0]))
    _store4(v, plane, 4 * plane, _b(p[1], q[1], r[1], s[1]))
    _store4(v, 2 * plane, 4 * plane, _b(p[2], q[2], r[2], s[2]))
    _store4(v, 3 * plane, 4 * plane, _b(p[3], q[3], r[3], s[3]))


@subroutine
def _transform_inputs(x: Floats, shape: Longs, first: int, tiles: int, v: Floats, plane: int) -> None:
    """v (16, tiles, ci) = Bᵀ x B."""
    ci, line = shape[3], shape[2] * shape[3]
    for tile in range(tiles):
        at, inside = _input_tile(shape, first + tile)
        for c in range(0, ci, LANES):
            _transform_tile(x, at + c, line, ci, inside, ci - c, advance(v, tile * _whole(ci) + c), plane)


@helper
def _add(dx: Floats, at: int, value: Any, inside: int, count: int) -> None:
    if inside & 1:
        store_first(dx, at, load_first(dx, at, count) + value, count)


@helper
def _add_row(dx: Floats, at: int, ci: int, four: Any, inside: int, count: int) -> None:
    _add(dx, at, four[0], inside, count)
    _add(dx, at + ci, four[1], inside >> 1, count)
    _add(dx, at + 2 * ci, four[2], inside >> 2, count)
    _add(dx, at + 3 * ci, four[3], inside >> 3, count)


@subroutine
def _restore_inputs(dx: Floats, shape: Longs, first: int, tiles: int, dv: Floats, plane: int) -> None:
    """dx += B dv Bᵀ."""
    ci, line = shape[3], shape[2] * shape[3]
    for tile in range(tiles):
        at, inside = _input_tile(shape, first + tile)
        for c in range(0, ci, LANES):
            i = tile * _whole(ci) + c
            p, q = _b_back(*_load4(dv, i, 4 * plane)), _b_back(*_load4(dv, i + plane, 4 * plane))
            r, s = _b_back(*_load4(dv, i + 2 * plane, 4 * plane)), _b_back(*_load4(dv, i + 3 * plane, 4 * plane))
            _add_row(dx, at + c, ci, _b_back(p[0], q[0], r[0], s[0]), inside, ci - c)
            _add_row(dx, at + c + line, ci, _b_back(p[1], q[1], r[1], s[1]), inside >> 4, ci - c)
            _add_row(dx, at + c + 2 * line, ci, _b_back(p[2], q[2], r[2], s[2]), inside >> 8, ci - c)
            _add_row(dx, at + c + 3 * line, ci, _b_back(p[3], q[3], r[3], s[3]), inside >> 12, ci - c)


@helper
def _output_tile(shape: Longs, tile: int) -> Any:
    """Where a tile's outputs start, and whether it has a second column and a second row."""
    image, top, left = _locate(shape, tile)
    return ((image * shape[7] + top) * shape[8] + left) * shape[4], left + 1 < shape[8], top + 1 < shape[7]


@subroutine
def _restore_outputs(
    y: Floats, winners: Bytes, pooled: int, shape: Longs, first: int, tiles: int, m: Floats, plane: int
) -> None:
    """y = Aᵀ m A. A tile is also a 2×2 pooling window, so if `pooled` only its maximum is stored."""
    co, line = shape[4], shape[8] * shape[4]
    for tile in range(tiles):
        at, right, below = _output_tile(shape, first + tile)
        for c in range(0, co, LANES):
            i = tile * _whole(co) + c
            p, q = _a(*_load4(m, i, 4 * plane)), _a(*_load4(m, i + plane, 4 * plane))
            r, s = _a(*_load4(m, i + 2 * plane, 4 * plane)), _a(*_load4(m, i + 3 * plane, 4 * plane))
            (y0, y1), (y2, y3) = _a(p[0], q[0], r[0], s[0]), _a(p[1], q[1], r[1], s[1])
            if pooled:
                winner = zeros(1)
                if right:
                    y0, winner = contend(y0, winner, y1, 1.0)
                if below:
                    y0, winner = contend(y0, winner, y2, 2.0)
                if right and below:
                    y0, winner = contend(y0, winner, y3, 3.0)
                store_first(y, (first + tile) * co + c, y0, co - c)
                store_bytes(winners, (first + tile) * co + c, winner)
            else:
                store_first(y, at + c, y0, co - c)
                store_first(y, at + c + co, y1, (co - c) * right)
                store_first(y, at + c + line, y2, (co - c) * below)
                store_first(y, at + c + line + co, y3, (co - c) * (right and below))


@subroutine
def _transform_outputs(dy: Floats, shape: Longs, first: int, tiles: int, dm: Floats, plane: int) -> None:
    """dm (16, tiles, co) = A dy Aᵀ."""
    co, line = shape[4], shape[8] * shape[4]
    for tile in range(tiles):
        at, right, below = _output_tile(shape, first + tile)
        for c in range(0, co, LANES):
            i, j = tile * _whole(co) + c, at + c
            p = _a_back(load_first(dy, j, co - c), _read(dy, j + co, right, co - c))
            q = _a_back(_read(dy, j + line, below, co - c), _read(dy, j + line + co, right and below, co - c))
            _store4(dm, i, 4 * plane, _a_back(p[0], q[0]))
            _store4(dm, i + plane, 4 * plane, _a_back(p[1], q[1]))
            _store4(dm, i + 2 * plane, 4 * plane, _a_back(p[2], q[2]))
            _store4(dm, i + 3 * plane, 4 * plane, _a_back(p[3], q[3]))


@kernel
def forward(
    x: Floats, shape: Longs, block: int, v: Floats, v_plane: int, m: Floats, m_plane: int, u: Floats, u_plane: int,
    y: Floats, winners: Bytes, pooled: int,
) -> None:  # fmt: skip
    """y from x and the filters u (16, ci, co). v and m are scratch for `block` tiles."""
    total, ci, co = shape[0] * shape[9] * shape[10], _whole(shape[3]), _whole(shape[4])
    for first in range(0, total, block):
        tiles = min(block, total - first)
        _transform_inputs(x, shape, first, tiles, v, v_plane)
        for i in range(16):
            left = advance(v, i * v_plane), ci, 1
            multiply(left, advance(u, i * u_plane), co, advance(m, i * m_plane), co, tiles, co, shape[3], False, None)
        _restore_outputs(y, winners, pooled, shape, first, tiles, m, m_plane)


@kernel
def backward(
    x: Floats, shape: Longs, block: int, v: Floats, v_plane: int, m: Floats, m_plane: int, u: Floats, u_plane: int,
    dy: Floats, du: Floats, want_du: int, dx: Floats, want_dx: int,
) -> None:  # fmt: skip
    """du and dx from dy, x and the filters u; both u and du are (16, co, ci)."""
    total, ci, co = shape[0] * shape[9] * shape[10], _whole(shape[3]), _whole(shape[4])
    image_size, cleared = shape[1] * shape[2] * shape[3], 0
    for first in range(0, total, block):
        tiles = min(block, total - first)
        _transform_outputs(dy, shape, first, tiles, m, m_plane)
        if want_du:
            _transform_inputs(x, shape, first, tiles, v, v_plane)
        for i in range(16):
            v_i, m_i = advance(v, i * v_plane), advance(m, i * m_plane)
            if want_du:
                multiply((m_i, 1, co), v_i, ci, advance(du, i * u_plane), ci, shape[4], ci, tiles, first > 0, None)
            if want_dx:
                multiply((m_i, co, 1), advance(u, i * u_plane), ci, v_i, ci, tiles, ci, shape[4], False, None)
        if want_dx:
            reached = (_locate(shape, first + tiles - 1)[0] + 1) * image_size
            for j in range(cleared, reached):  # cleared just in time, dx is still in the cache for the sums
                dx[j] = 0
            cleared = reached
            _restore_inputs(dx, shape, first, tiles, v, v_plane)
