"""From a Python function to machine code that runs, alone or in a long list of calls, without the GIL.

Every kernel is compiled behind the same entry, which takes its arguments as a row of 64-bit words. A `Program` is
such rows end to end, so a whole forward and backward pass is one foreign call.
"""

import ctypes
import hashlib
import inspect
import marshal
import os
import struct
from array import array as packed
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from tensorlite.cpu.runtime import kernel_cache
from tensorlite.cpu.runtime.registers import vector_registers
from tensorlite.errors import UsageError

# Inside a kernel an array is a bare pointer: flat indices, no size, no slices.
Floats = Annotated[Any, np.float32]
Doubles = Annotated[Any, np.float64]
Ints = Annotated[Any, np.int32]
Longs = Annotated[Any, np.int64]
Bytes = Annotated[Any, np.uint8]

# No fast-math flag: NaN must survive, sums must keep their order, and only `multiply_add` may skip a rounding.
OPTIONS = {
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "_nrt": False,
}
CODEGEN = cpu_target.target_context.codegen()
_FEATURES = CODEGEN.magic_tuple()[2].split(",")
_NATIVE_LANES = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4
LANES = int(os.environ.get("TENSORLITE_TEST_LANES", _NATIVE_LANES))  # floats in a register; tests try other CPUs' too
REGISTERS = vector_registers(CODEGEN.magic_tuple()[0], LANES)
# Numba's calling convention: (place for the result, place for an exception, arguments) -> status.
ENTRY = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
STACK_WORDS = 512  # a call with more arguments has its row on the heap, and is never cut into parts
LEAST_SHARE = 8_000  # cycles; less work is done sooner than handed over

on_compile: list[Callable[[str], None]] = []  # told a kernel's name before the slow work of compiling it
_unused = np.zeros(2, np.int64)
_UNUSED = _unused.ctypes.data
_FIRST_FIELDS = ctypes.cast(
    object.__basicsize__, ctypes.POINTER(ctypes.c_int64)
)  # of objects; an ndarray's is its data


def helper(function: Callable[..., Any]) -> Any:
    """A function that kernels call. It is inlined into each of them."""
    return numba.njit(forceinline=True, **OPTIONS)(function)


def subroutine(function: Callable[..., Any]) -> Any:
    """A helper that is too large to be worth inlining."""
    return numba.njit(**OPTIONS)(function)


def address_of(array: np.ndarray) -> int:
    """`array.ctypes.data`, which would be a large share of the time that a worker holds the GIL."""
    return _FIRST_FIELDS[id(array) >> 3]


class Place(NamedTuple):
    """An array argument that is not known yet: it will start `offset` bytes into the memory numbered `memory`."""

    memory: Any
    offset: int = 0

    def after(self, floats: int) -> "Place":
        return Place(self.memory, self.offset + 4 * floats)


ARENA = Place(-1)  # the memory of whichever worker runs the call
ROW = Place(-2)  # the call's own row of arguments
STACK, STACK_BYTES = Place(-3), 1 << 19  # within turns: room that each worker has to itself


class Sharing(NamedTuple):
    """How a call may be cut among idle workers with no change to its result: into runs of `units`.

    For each unit, every argument moves on by its entry in `steps`. The one at position `counted` is a size, which is
    cut instead; the last run gets what is left of it.
    """

    units: int
    cycles: int  # roughly, of the whole call
    counted: int
    steps: Mapping[int, int]
    finest: int = 0  # the most parts worth having beyond one a core, if each repeats some work


class Call(NamedTuple):
    """A kernel with its arguments: `words` is the entry's address, their number, and one word for each."""

    words: list[int]
    arguments: tuple[Any, ...]  # kept, so that the arrays outlive their addresses
    owners: Any = None  # and whatever else those arrays point to
    sharing: Sharing | None = None


class Kernel:
    """A function compiled on first use. Each parameter is annotated as int, float (32 bits) or an array type."""

    def __init__(self, function: Callable[..., None], floats: type = np.float32) -> None:
        """`floats` is what the function's `Floats` hold."""
        self.function, self.name, self.__doc__ = function, function.__name__, function.__doc__
        hints = [parameter.annotation for parameter in inspect.signature(function, eval_str=True).parameters.values()]
        self.kinds = [
            hint if hint in (int, float) else np.dtype(floats if hint == Floats else hint.__metadata__[0])
            for hint in hints
        ]
        self._address = 0

    def __call__(self, *arguments: Any) -> None:
        words = self.bind(*arguments).words
        ENTRY(words[0])(_UNUSED, _UNUSED, struct.pack(f"{len(words) - 2}q", *words[2:]))

    def bind(self, *arguments: Any) -> Call:
        """Fix the arguments now and call later. An array is C-contiguous, or is given by its address or Place."""
        words = [self.compile(), len(arguments)]
        for kind, argument in zip(self.kinds, arguments, strict=True):
            if kind is float:
                words.append(int.from_bytes(ctypes.c_float(argument), "little"))
            elif isinstance(argument, Place):
                words.append(argument.offset)
            elif kind is int or isinstance(argument, int):
                words.append(int(argument))
            elif argument.dtype == kind and argument.flags.c_contiguous:
                words.append(address_of(argument))
            else:
                raise TypeError(f"argument {len(words) - 1} of {self.name} must be a contiguous array of {kind}")
        return Call(words, arguments)

    def compile(self) -> int:
        """Compile or load the kernel if need be, and return its entry's address."""
        if not self._address:
            with global_compiler_lock:
                self._address = self._address or self._load()
        return self._address

    def _load(self) -> int:
        if numba.config.DISABLE_JIT:
            raise UsageError("NUMBA_DISABLE_JIT is set, but tensorlite's kernels only run compiled; unset it")
        facts = (kernel_cache.describe(self.function), self.kinds, numba.__version__, CODEGEN.magic_tuple(), LANES)
        key = f"{self.name}_{hashlib.sha256(repr(facts).encode()).hexdigest()[:24]}"
        if stored := kernel_cache.read(key):
            symbol, state = marshal.loads(stored)
            self._library = CODEGEN.unserialize_library(state)
        else:
            for listener in on_compile:
                listener(self.name)
            symbol, self._library = self._compile(key)
            kernel_cache.write(key, marshal.dumps((symbol, self._library.serialize_using_object_code())))
        return self._library.get_pointer_to_function(symbol)

    def _compile(self, key: str) -> tuple[str, Any]:
        # Symbols from other processes share one namespace with ours, so the names must tell kernels apart.
        self.function.__qualname__ = key
        body, unpack = helper(self.function), _unpacker(self.kinds)

        def entry(words: Longs) -> None:
            body(*unpack(words))

        entry.__qualname__ = f"enter_{key}"
        (compiled,) = numba.njit(types.void(types.CPointer(types.int64)), **OPTIONS)(entry).overloads.values()
        return compiled.fndesc.mangled_name, compiled.library


kernel = Kernel


def _unpacker(kinds: list[Any]) -> Any:
    """An intrinsic that turns a row of words into a tuple of arguments."""
    scalars = {int: types.int64, float: types.float32}
    argument_types = [scalars.get(kind) or types.CPointer(numba.from_dtype(kind)) for kind in kinds]

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = []
        for position, argument_type in enumerate(argument_types):
            word = builder.gep(arguments[0], [ir.IntType(32)(position)])
            values.append(builder.load(builder.bitcast(word, context.get_value_type(argument_type).as_pointer())))
        return context.make_tuple(builder, signature.return_type, values)

    return intrinsic(lambda typing, words: (types.Tuple(argument_types)(words), emit))


@intrinsic
def advance(typing: Any, pointer: Any, count: Any) -> Any:
    """The pointer `count` elements on: a kernel's `array[count:]`."""
    return pointer(pointer, types.int64), lambda context, builder, signature, given: builder.gep(given[0], given[1:])


@intrinsic
def multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c for scalars, in the widest of their types. It is rounded once on every CPU that has the instruction."""
    kind = typing.unify_types(a, b, c)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        scalar = arguments[0].type
        fused = builder.module.declare_intrinsic("llvm.fmuladd", [scalar], ir.FunctionType(scalar, [scalar] * 3))
        return builder.call(fused, arguments)

    return kind(kind, kind, kind), emit


@intrinsic
def enter(typing: Any, address: Any, words: Any) -> Any:
    """Call the kernel whose entry is at `address`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = arguments[1].type
        entry = builder.inttoptr(arguments[0], ir.FunctionType(ir.IntType(32), [pointer] * 3).as_pointer())
        with builder.goto_entry_block():
            unused = builder.alloca(ir.IntType(64))
        return builder.call(entry, [unused, unused, arguments[1]])

    return types.int32(address, words), emit


@intrinsic
def new_row(typing: Any) -> Any:
    """Room on the stack for STACK_WORDS arguments."""
    word = ir.IntType(64)
    return types.CPointer(types.int64)(), lambda _, builder, *__: cgutils.alloca_once(builder, word, STACK_WORDS)


@intrinsic
def _new_room(typing: Any) -> Any:
    """The address of STACK_BYTES on the stack."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (room := cgutils.alloca_once(builder, ir.IntType(8), STACK_BYTES)).align = 64
        return builder.ptrtoint(room, ir.IntType(64))

    return types.int64(), emit


_malloc = types.ExternalFunction("PyMem_RawMalloc", types.CPointer(types.int64)(types.uintp))  # these need no GIL
_free = types.ExternalFunction("PyMem_RawFree", types.void(types.CPointer(types.int64)))


@intrinsic
def words_at(typing: Any, address: Any) -> Any:
    pointer = ir.IntType(64).as_pointer()
    return types.CPointer(types.int64)(types.int64), lambda _, builder, __, given: builder.inttoptr(given[0], pointer)


@intrinsic
def address(typing: Any, pointer: Any) -> Any:
    return types.int64(pointer), lambda _, builder, __, given: builder.ptrtoint(given[0], ir.IntType(64))


@intrinsic
def _byte_at(typing: Any, address: Any) -> Any:
    pointer = ir.IntType(8).as_pointer()
    return types.uint8(types.int64), lambda _, builder, __, given: builder.load(builder.inttoptr(given[0], pointer))


@kernel
def run_calls(words: Longs, size: int, bases: Longs, arena: int) -> None:
    """`words` has three rows of `size`: the calls; their arguments' bases; and how they may be shared.

    A negative entry runs only if its last argument points to a byte other than 0. A fault in the arena's first word
    ends all. Its second word is 0, or points to a mailbox that starts with the entry of `dispatch.share`.
    """
    at, short, order, mailbox = 0, new_row(), new_row(), words_at(arena)[1] if arena else 0
    bases_of, steps = advance(words, size), advance(words, 2 * size)
    while at < size and not (arena and words_at(arena)[0]):
        count = words[at + 1]
        row = short if count <= STACK_WORDS else _malloc(8 * count)
        if not address(row):
            words_at(arena)[0] = 1  # only plans have such calls, and they run on an arena
            return
        for i in range(count):
            base = bases_of[at + 2 + i]
            row[i] = words[at + 2 + i] + (bases[base] if base >= 0 else arena if base == -1 else address(row))
        if mailbox and bases_of[at] > 1:
            order[0], order[1], order[2] = mailbox, words[at], address(row)
            order[3], order[4], order[5], order[6] = count, address(advance(steps, at)), bases_of[at], bases_of[at + 1]
            enter(words_at(mailbox)[0], order)
        elif words[at] > 0 or _byte_at(row[count - 1]):
            enter(abs(words[at]), row)
        if count > STACK_WORDS:
            _free(row)
        at += 2 + count


@helper
def _repeat(
    entry: int, words: int, size: int, bases: Longs, strides: Longs, memories: int, turns: Any, more: Any
) -> None:
    """Enter `run_calls` for each turn, with every base moved on by its stride. `more` has a last base and an arena."""
    row, moved = new_row(), new_row()
    moved[memories], row[3] = more
    for turn in turns:
        for i in range(memories):
            moved[i] = bases[i] + turn * strides[i]
        row[0], row[1], row[2] = words, size, address(moved)
        enter(entry, row)


@kernel
def take_turns(
    entry: int, words: int, size: int, bases: Longs, strides: Longs, memories: int, first: int, count: int
) -> None:
    _repeat(entry, words, size, bases, strides, memories, range(first, first + count), (_new_room(), 0))


@kernel
def repeat_in_order(
    entry: int, words: int, size: int, bases: Longs, strides: Longs, memories: int, arena: int, count: int
) -> None:
    _repeat(entry, words, size, bases, strides, memories, range(count), (0, arena))


class Program:
    """Calls that run in order, for one release of the GIL. Any number of threads may run one at once."""

    def __init__(self, calls: Iterable[Call]) -> None:
        self.calls = list(calls)
        self._words = np.array([column for call in self.calls for column in _columns(call)], np.int64).T.copy()
        self._size, self._entry = self._words.size // 3, ENTRY(run_calls.compile())
        self._cycles = sum(call.sharing.cycles for call in self.calls if call.sharing)
        self.is_shareable = self._cycles >= 32 * LEAST_SHARE  # enough to repay waking the workers
        self._head = struct.pack("2q", address_of(self._words), self._size)

    def __call__(self, *addresses: int, arena: int = 0) -> None:
        """Run the calls. `addresses` are where the memories start that their `Place`s count from."""
        bases = packed("q", (0, *addresses))
        self._entry(_UNUSED, _UNUSED, self._head + struct.pack("2q", bases.buffer_info()[0], arena))

    def bind(self, *memories: np.ndarray) -> Call:
        """The whole program on these memories as one call, which may be part of another program."""
        bases = np.array([0, *map(address_of, memories)], np.int64)
        return self._as_call(run_calls.bind(self._words, self._size, bases, ARENA), memories)

    def bind_within(self, *starts: Place | int) -> Call:
        """The same on another program's memories, whose addresses follow in the call's own row."""
        call = run_calls.bind(self._words, self._size, ROW._replace(offset=4 * 8), ARENA)
        return self._as_call(_followed_by(call, starts), starts)

    def bind_turns(self, turns: int, strides: Iterable[int], *starts: Place | int) -> Call:
        """The same several times, on memories that move on by so many bytes. Workers may take whole turns.

        The memory after these is STACK.
        """
        call = self._repeated(take_turns, strides, 0, turns, starts)
        return call._replace(sharing=Sharing(turns, turns * self._cycles, 7, {6: 1, 7: 1}))

    def bind_in_order(self, turns: int, strides: Iterable[int], *starts: Place | int) -> Call:
        """The same, where each turn needs the one before. Workers may take parts of its calls."""
        return self._as_call(self._repeated(repeat_in_order, strides, ARENA, turns, starts), starts, turns)

    def _repeated(
        self, by: Kernel, strides: Iterable[int], first: Any, turns: int, starts: Sequence[Place | int]
    ) -> Call:
        steps, own = np.array([0, *strides], np.int64), ROW._replace(offset=8 * 8)
        call = by.bind(run_calls.compile(), address_of(self._words), self._size, own, steps, len(steps), first, turns)
        return _followed_by(call, starts)._replace(owners=self)

    def _as_call(self, call: Call, memories: Any, turns: int = 1) -> Call:
        """It is not cut itself, but some of its calls may be."""
        return call._replace(owners=(self, memories), sharing=Sharing(0, turns * self._cycles, 0, {}))


def _followed_by(call: Call, starts: Sequence[Place | int]) -> Call:
    """The call with a table of bases at the end of its row."""
    words = [0, *(start.offset if isinstance(start, Place) else start for start in starts)]
    return Call([call.words[0], call.words[1] + len(words), *call.words[2:], *words], (*call.arguments, 0, *starts))


def _columns(call: Call) -> Iterable[tuple[int, int, int]]:
    """Above the entry and the count stand the most parts and the finest cut, the units and the counted argument."""
    units, cycles, counted, steps, finest = call.sharing or Sharing(0, 0, 0, {})
    parts = min(units, cycles // LEAST_SHARE) if len(call.arguments) <= STACK_WORDS else 1
    bases = parts, finest or (parts if parts == units else parts // 4), *map(_base, call.arguments)
    return zip(call.words, bases, (units, counted, *(steps.get(i, 0) for i in range(len(call.arguments)))), strict=True)


def _base(argument: Any) -> int:
    if not isinstance(argument, Place):
        return 0
    return argument.memory if argument.memory < 0 else 1 + argument.memory
