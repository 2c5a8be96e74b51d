"""Digests of the code that a user brings, so that a resume can tell that it has changed.

They cover what the code does, as far as can be seen without running it: instructions, constants, and the plain
values and functions that it names. Comments, layout, line numbers and weights do not count.
"""

import contextlib
import dis
import functools
import hashlib
import sys
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from tensorlite.autograd import Tensor
from tensorlite.nn import Module
from tensorlite.optim.rules import Rule

PLAIN = (bool, int, float, complex, str, bytes, type(None), np.generic)
ROLES = ("model", "loss", "aggregator", "attack", "optimizer", "schedule", "augment", "callbacks", "metrics")
PYTHON = sys.implementation.cache_tag  # instructions can be compared only within one version


def name_of(part: Any) -> str:
    """What the settings call a model or a function that was passed from Python."""
    part = part.func if isinstance(part, functools.partial) else part
    if isinstance(part, type):
        return f"class {part.__name__}"
    return f"function {part.__name__}" if hasattr(part, "__name__") else f"class {type(part).__name__}"


def fingerprints(**parts: Any) -> dict[str, Any]:
    """The name and the digest of each part that is not None."""
    found = {
        role: {"name": name_of(part), "digest": hashlib.sha256(repr(list(_facts(part, {}))).encode()).hexdigest()[:16]}
        for role, part in parts.items()
        if part is not None
    }
    return found | {"python": PYTHON}


def differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, str]:
    """A sentence for each part that differs. A state that has no fingerprints tells nothing."""
    sentences = {}
    for role in ROLES if before else ():
        old, new = before.get(role), now.get(role)
        if old and not new:
            sentences[role] = f"The run had its own {role}, {old.get('name')}, and goes on without it"
            sentences[role] += f"; to keep it, pass {role}= to tl.fit again."
        elif new and (not old or old.get("name") != new["name"]):
            sentences[role] = f"The {role} has changed: {old.get('name') if old else 'built-in'} -> {new['name']}."
            if role in ("callbacks", "metrics"):
                sentences[role] = f"The {role} have changed: {old.get('name') if old else 'none'} -> {new['name']}."
        elif old != new and before.get("python") == now["python"]:
            sentences[role] = f"The {role} has changed: its code or its constants are not those of the run so far."
    return sentences


def _facts(part: Any, seen: dict[int, Any]) -> Iterator[object]:
    if isinstance(part, PLAIN):
        yield part
    elif id(part) not in seen:
        seen[id(part)] = part
        label, members = _opened(part)
        yield label
        for member in members:
            yield from _facts(member, seen)


def _opened(part: Any) -> tuple[object, list[Any]]:
    """A label for `part`, and what it is made of."""
    if isinstance(part, tuple | frozenset):
        return "items", sorted(part, key=repr) if isinstance(part, frozenset) else list(part)
    if isinstance(part, list | dict):  # these often collect results, so only the code in them counts
        return "code", list(filter(callable, part.values() if isinstance(part, dict) else part))
    if isinstance(part, np.ndarray | Tensor):
        fixed = type(part) is np.ndarray or (type(part) is Tensor and not part.requires_grad)
        return hashlib.sha256(np.asarray(part).tobytes()).hexdigest() if fixed else "weights", []
    if isinstance(part, functools.partial):
        return "partial", [part.func, *part.args, *sorted(part.keywords.items())]
    if isinstance(part, Rule) or hasattr(part, "param_groups"):  # the latter's settings change as it runs
        return "optimizer", [type(part), *(vars(part).items() if isinstance(part, Rule) else ())]
    if isinstance(part, staticmethod):
        return "static", [part.__func__]
    if isinstance(part, MethodType):
        return "method", [part.__func__, part.__self__]
    if isinstance(part, CodeType):
        return (part.co_code, part.co_names), list(part.co_consts)
    if isinstance(part, FunctionType) and _is_users(part):
        code = part.__code__
        constants = [None if value is part.__doc__ else value for value in code.co_consts]
        defaults = [part.__defaults__, *(part.__kwdefaults__ or {}).values()]
        return (code.co_code, code.co_names), [*constants, *defaults, *_named_by(part, code)]
    if isinstance(part, type) and _is_users(part):
        own = [value for name, value in vars(part).items() if not name.startswith("__") or name == "__call__"]
        return part.__name__, [*own, *part.__bases__]
    if isinstance(part, Module) and not _is_users(type(part)):
        arrays = [value for value in vars(part).values() if isinstance(value, np.ndarray | Tensor)]
        return (type(part).__name__, part.extra_repr()), [*(child for _, child in part.named_children()), *arrays]
    if callable(part) and not hasattr(part, "__name__"):
        attributes = getattr(part, "__dict__", {}).items()
        return "object", [type(part), *(v for name, v in attributes if callable(v) or not name.startswith("_"))]
    return getattr(part, "__name__", type(part).__name__), []


def _named_by(function: FunctionType, code: CodeType) -> Iterator[Any]:
    """The values outside a function that it reads, and of those the attributes that it may read, as in `args.scale`."""
    names = [each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"]
    values = [function.__globals__.get(name) for name in names]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # not yet assigned
            values.append(cell.cell_contents)
    for value in values:
        yield value
        if not callable(value) and (not isinstance(value, ModuleType) or _is_users(value)):
            yield from (getattr(value, "__dict__", {}).get(name) for name in code.co_names)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _named_by(function, inner)


def _is_users(part: Any) -> bool:
    """A library's code goes by its name, or else each upgrade would count as a change."""
    package = str(part.__name__ if isinstance(part, ModuleType) else part.__module__).partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return package != "tensorlite" and package not in sys.stdlib_module_names and "-packages" not in file
