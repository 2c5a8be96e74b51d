"""From a loop to a call. Loops that differ only in their memories, constants, sizes and strides share one kernel."""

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
from tensorlite.cpu.codegen.llvm_ir import Arguments, IrWriter
from tensorlite.cpu.runtime import kernel_cache
from tensorlite.cpu.runtime.kernels import CODEGEN, LANES, REGISTERS, Call, Place, Sharing, address_of
from tensorlite.loops import Expr, Loop, View

MOST_NUMBERS = 32
MOST_VIEWS = 16  # that each have a pointer and strides as arguments; more are better found from a few, by constants
Home = Place | np.ndarray
Bound = tuple[Loop | gemm.Product, list[tuple[Home, int]], Sharing | None]  # a kernel's form, its pointers, its cuts
_addresses: dict[Any, int] = {}


def bind(loop: Loop, home_of: Callable[[Any], Home] = lambda memory: memory) -> Call:
    """The call that runs a loop. `home_of` says where each of its memories starts."""
    numbers = Arguments()
    form, homes, sharing = (_product if loop.stores[0].how == "product" else _nest)(loop, home_of, numbers)
    if form not in _addresses:
        with global_compiler_lock:
            _addresses[form] = _addresses.get(form) or _load(form, len(homes), len(numbers))
    arguments = (*(pointer(*pair) for pair in homes), *numbers)
    words = [argument.offset if isinstance(argument, Place) else argument for argument in arguments]
    return Call([_addresses[form], len(words), *words], arguments, homes, sharing)


def _nest(loop: Loop, home_of: Callable[[Any], Home], numbers: Arguments) -> Bound:
    loop = nests.arranged(loop)
    shape, views = nests.general_shape(loop, numbers), {view for view in loop.views() if view.memory is not None}
    by_view = not loop.block and len(views) <= min(MOST_VIEWS, 4 * len({view.memory for view in views}))
    names = _Naming(numbers, 0 if loop.block else MOST_NUMBERS, by_view)
    general, unit = loop.rewritten(names.rename, shape), nests.unit(loop)
    homes = [(home_of(memory), offset) for memory, offset in names.starts]
    steps = {number: step * unit for number, own in enumerate(names.steps) for step in own} | {len(homes): unit}
    steps |= {len(homes) + number: step * unit for number, step in names.position_steps.items()}
    alike = unit and all(len(own) == 1 for own in names.steps)  # a pointer can move on only if its views do so alike
    cycles = math.prod(loop.shape) * nests.operations(loop) // 16
    return general, homes, Sharing(loop.shape[0] // unit, cycles, len(homes), steps) if alike else None


def _product(loop: Loop, home_of: Callable[[Any], Home], numbers: Arguments) -> Bound:
    product, (target, value, _, _) = gemm.product_of(loop, numbers), loop.stores[0]
    views = [leaf.detail for leaf in (*value.arguments, target)]
    homes = [*((home_of(view.memory), 4 * view.offset) for view in views), (gemm.row_table(loop, product), 0)]
    return product, homes, _product_sharing(loop, product, views)


def _product_sharing(loop: Loop, product: gemm.Product, views: list[View]) -> Sharing:
    """By batches, rows or columns; no sum is cut. A part packs what it needs, so such a call is cut coarsely.

    Where the batches are Winograd's positions, the rows are the tiles that the same worker has just transformed.
    """
    first, column, height = product.first_row, product.column, product.height
    rows, count, cycles = math.prod(loop.shape[first:column]), loop.shape[column], math.prod(loop.shape) // 16

    def along(axis: int, size: int, unit: int, counted: int, finest: int = 0) -> Sharing:
        steps = {number: 4 * unit * view.strides[axis] for number, view in enumerate(views)}
        steps = {3: 16 * unit} if axis == first and product.has_table else steps
        return Sharing(size // unit, cycles, counted, steps | {counted: unit}, finest)

    of_tiles = first == 1 and rows >= 4 * height and views[0].strides[-1] == 1 and rows >= count
    if first and not of_tiles and (loop.shape[0] % 2 == 0 or loop.shape[0] > min(rows // height, 8)):
        return along(0, loop.shape[0], 1, 4)
    if count >= max(rows, 2 * product.step) and (count >= 8 * product.step or count % (2 * product.step) == 0):
        return along(column, count, product.step, 6, max(1, count // 384))
    return along(first, rows, height, 5, max(1, rows // 1024) if product.packs_right else 0)


def pointer(home: Home, offset: int) -> Place | int:
    return Place(home.memory, home.offset + offset) if isinstance(home, Place) else address_of(home) + offset


class _Naming:
    """Gives a loop a pointer for each memory or, `by_view`, for each view. Constants and strides become `numbers`."""

    def __init__(self, numbers: Arguments, most_constants: int, by_view: bool) -> None:
        self.numbers, self.constants_left, self.by_view = numbers, most_constants, by_view
        self.pointers: dict[Any, int] = {}
        self.starts: list[tuple[Any, int]] = []  # of each pointer: its memory, and the byte in that
        self.steps: list[set[int]] = []  # and the bytes by which its views move along the first axis
        self.position_steps: dict[int, int] = {}  # the same for the numbers at which positions start
        self.rename = functools.cache(self._rename)

    def _rename(self, expr: Expr) -> Expr:
        detail = expr.detail
        changeable = expr.op == "constant" and expr.dtype.kind == "f" and 0 < abs(expr.value) < np.inf
        if changeable and expr.value != 1 and self.constants_left:
            self.constants_left -= 1
            return Expr(
                "number", expr.dtype, (), self.numbers.own(int.from_bytes(detail, "little", signed=True)).position
            )
        if expr.op == "load" and detail.memory is None:
            first, (*outer, last) = self.numbers.own(detail.offset), detail.strides
            self.position_steps[first.position] = detail.strides[0]
            detail = View(None, first, (*map(self.numbers, outer), last))
        elif expr.op == "load":
            (memory, offset, strides), size = detail, expr.dtype.itemsize
            if (number := self.pointers.setdefault(detail if self.by_view else memory, len(self.starts))) == len(
                self.starts
            ):
                self.starts.append((memory, offset * size))
                self.steps.append(set())
            self.steps[number].add(strides[0] * size)
            detail = View(
                number,
                offset - self.starts[number][1] // size,
                tuple(map(self.numbers, strides)) if self.by_view else strides,
            )
        return Expr(expr.op, expr.dtype, tuple(map(self.rename, expr.arguments)), detail)


def _described(loop: Loop) -> Any:
    lines = []

    @functools.cache
    def line(expr: Expr) -> int:
        lines.append((expr.op, expr.dtype.str, expr.detail, *map(line, expr.arguments)))
        return len(lines)

    return loop.shape, loop.block, [(line(target), line(value), *rest) for target, value, *rest in loop.stores], lines


def _load(form: Loop | gemm.Product, pointers: int, numbers: int) -> int:
    """Take the kernel's machine code from the cache, or make it, and return its entry's address."""
    sources = [kernel_cache.source_digest(module) for module in (__name__, nests.__name__, gemm.__name__)]
    machine = sources, llvmlite.__version__, CODEGEN.magic_tuple(), LANES, REGISTERS
    facts = machine, _described(form) if isinstance(form, Loop) else form
    name = f"loop_{hashlib.sha256(repr(facts).encode()).hexdigest()[:24]}"
    if (code := kernel_cache.read(name)) is None:
        writer = IrWriter(name, pointers, numbers)
        nests.write_nest(writer, form) if isinstance(form, Loop) else gemm.write_product(writer, form)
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
