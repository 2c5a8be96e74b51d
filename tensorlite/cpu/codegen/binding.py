"""From a loop to a call. Loops that differ only in their memories, constants and batch size share one kernel."""

import functools
import hashlib
import math
from collections.abc import Callable
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numpy as np
from numba.core.compiler_lock import global_compiler_lock

from tensorlite.cpu.codegen import gemm, nests
from tensorlite.cpu.codegen.llvm_ir import IrWriter
from tensorlite.cpu.runtime import kernel_cache
from tensorlite.cpu.runtime.kernels import CODEGEN, LANES, REGISTERS, Call, Place, Sharing, address_of
from tensorlite.loops import Expr, Loop, View

MOST_NUMBERS = 32
Home = Place | np.ndarray
_addresses: dict[Any, int] = {}


def bind(loop: Loop, home_of: Callable[[Any], Home] = lambda memory: memory) -> Call:
    """The call that runs a loop. `home_of` says where each of its memories starts."""
    is_product = loop.stores[0].how == "product"
    loop = loop if is_product else nests.arranged(loop)
    names = _Naming(2 if is_product else 1, 0 if loop.block else MOST_NUMBERS)
    general = loop.rewritten(names.rename)
    homes = [(home_of(memory), offset) for memory, (_, offset) in names.memories.items()]
    form: tuple
    if is_product:
        tiles = gemm.tiling(loop)
        rows = tiles.row_count(loop)
        homes.append((gemm.row_table(loop, tiles), 0))
        shape = (*[2] * min(1, tiles.rows), *loop.shape[1 : tiles.rows], *[2] * (tiles.column - tiles.rows))
        form, sizes = (
            (general._replace(shape=shape + loop.shape[tiles.column :]), tiles, rows % tiles.height),
            [loop.shape[0], rows],
        )
        sharing = _product_sharing(general, tiles, len(homes))
    else:
        form, sizes = (general._replace(shape=nests.fixed_shape(loop)),), [loop.shape[0]]
        cycles = math.prod(loop.shape) * nests.operations(loop) // 16
        sharing = _sharing(general, 0, nests.unit(loop), cycles, len(homes))
    numbers = [*sizes, *(int.from_bytes(c.detail, "little", signed=True) for c in names.numbers)]
    if form not in _addresses:
        with global_compiler_lock:
            _addresses[form] = _addresses.get(form) or _load(form, len(homes), len(numbers))
    arguments = (*(pointer(*pair) for pair in homes), *numbers)
    words = [argument.offset if isinstance(argument, Place) else argument for argument in arguments]
    return Call([_addresses[form], len(words), *words], arguments, homes, sharing)


def _sharing(loop: Loop, axis: int, unit: int, cycles: int, counted: int) -> Sharing | None:
    """Along an axis, `unit` points at a time. A pointer can move on only if all of its views do so alike."""
    steps = {counted: unit}
    for leaf in (*loop.loads(), *(store.target for store in loop.stores)):
        step = leaf.detail.strides[axis] * leaf.dtype.itemsize * unit
        if leaf.detail.memory is not None and steps.setdefault(leaf.detail.memory, step) != step:
            return None
    return Sharing(loop.shape[axis] // unit, cycles, counted, steps) if unit else None


def _product_sharing(loop: Loop, tiles: gemm.Tiling, pointers: int) -> Sharing | None:
    """By batches or by whole tiles of rows; no sum is cut.

    Where the batches are Winograd's positions, the rows are the tiles that the same worker has just transformed.
    """
    cycles, bands = math.prod(loop.shape) // 16, tiles.row_count(loop) // tiles.height
    of_tiles = tiles.rows == 1 and bands >= 4 and loop.stores[0].value.arguments[0].detail.strides[-1] == 1
    if tiles.rows and not of_tiles and (loop.shape[0] % 2 == 0 or loop.shape[0] > min(bands, 8)):
        return _sharing(loop, 0, 1, cycles, pointers)
    if tiles.column - tiles.rows == 1:
        return _sharing(loop, tiles.rows, tiles.height, cycles, pointers + 1)
    return Sharing(bands, cycles, pointers + 1, {pointers - 1: 16 * tiles.height, pointers + 1: tiles.height})


def pointer(home: Home, offset: int) -> Place | int:
    return Place(home.memory, home.offset + offset) if isinstance(home, Place) else address_of(home) + offset


class _Naming:
    """Numbers a loop's memories, from its first view of each, and its constants, which become arguments."""

    def __init__(self, first_number: int, most_numbers: int) -> None:
        self.most_numbers = most_numbers
        self.memories: dict[Any, tuple[int, int]] = {}  # its number, and the byte at which its pointer starts
        self.numbers: list[Expr] = []
        self.first_number, self.rename = first_number, functools.cache(self._rename)

    def _rename(self, expr: Expr) -> Expr:
        detail = expr.detail
        changeable = expr.op == "constant" and expr.dtype.kind == "f" and 0 < abs(expr.value) < np.inf
        if changeable and expr.value != 1 and len(self.numbers) < self.most_numbers:
            self.numbers.append(expr)
            return Expr("number", expr.dtype, (), self.first_number + len(self.numbers) - 1)
        if expr.op == "load" and detail.memory is not None:
            size = expr.dtype.itemsize
            number, start = self.memories.setdefault(detail.memory, (len(self.memories), detail.offset * size))
            detail = View(number, detail.offset - start // size, detail.strides)
        return Expr(expr.op, expr.dtype, tuple(map(self.rename, expr.arguments)), detail)


def _load(form: tuple, pointers: int, numbers: int) -> int:
    """Take the kernel's machine code from the cache, or make it, and return its entry's address."""
    loop, lines = form[0], []

    @functools.cache
    def line(expr: Expr) -> int:
        lines.append((expr.op, expr.dtype.str, expr.detail, *map(line, expr.arguments)))
        return len(lines)

    stores = [(line(target), line(value), *rest) for target, value, *rest in loop.stores]
    sources = [kernel_cache.source_digest(module) for module in (__name__, nests.__name__, gemm.__name__)]
    machine = sources, llvmlite.__version__, CODEGEN.magic_tuple(), LANES, REGISTERS
    facts = machine, loop.shape, loop.block, lines, stores, form[1:]
    name = f"loop_{hashlib.sha256(repr(facts).encode()).hexdigest()[:24]}"
    if (code := kernel_cache.read(name)) is None:
        writer = IrWriter(name, pointers, numbers)
        (gemm.write_product if form[1:] else nests.write_nest)(writer, *form)
        kernel_cache.write(name, code := _machine_code(writer.finish()))
    _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
    _engine().finalize_object()
    return _engine().get_function_address(name)


def _new_machine() -> llvm.TargetMachine:
    """The CPU that Numba compiles for."""
    triple, cpu, features = CODEGEN.magic_tuple()
    target = llvm.Target.from_triple(triple)
    relocation = "static" if target.name.startswith("x86") else "default"
    return target.create_target_machine(cpu, features, opt=2, reloc=relocation, codemodel="jitdefault", jit=True)


_machine = functools.cache(_new_machine)


@functools.cache
def _engine() -> llvm.ExecutionEngine:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_machine())


def _machine_code(text: str) -> bytes:
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = _machine().triple, str(_machine().target_data)
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()  # the code is in its final form, but for the sums that must become registers
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(_machine(), llvm.create_pipeline_tuning_options()))
    return _machine().emit_object(module)
