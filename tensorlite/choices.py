"""Choosing a part by name, with its constants behind the name: `adam:beta1=0.8,eps=1e-7`."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from tensorlite.errors import UsageError

Part = TypeVar("Part", bound=Callable[..., Any])
TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def choose(kind: str, text: str, parts: Mapping[str, Part]) -> tuple[Part, dict[str, Any]]:
    """Return the part that `text` names, and the options written behind its name.

    A part's options are its keyword-only parameters, annotated as float, int, bool or str (or one of them or None).
    """
    name, _, written = (piece.strip() for piece in text.partition(":"))
    name = name.lower().replace("_", "-")
    if name not in parts:
        raise UsageError(f"there is no {kind} called {name!r}; choose from {', '.join(parts)}")
    parameters = inspect.signature(parts[name]).parameters.values()
    known = {p.name: str(p.annotation) for p in parameters if p.kind is p.KEYWORD_ONLY}
    options = {}
    for item in filter(str.strip, written.split(",")):
        key, _, value = (piece.strip() for piece in item.partition("="))
        key = key.replace("-", "_")
        if key not in known:
            valid = f"choose from {', '.join(known)}" if known else "it takes none"
            raise UsageError(f"the {kind} {name} has no option {key!r}; {valid}")
        options[key] = _convert(value, known[key], f"the option {key} of the {kind} {name}")
    return parts[name], options


def _convert(value: str, annotation: str, what: str) -> Any:
    if "bool" in annotation:
        if value and value.lower() not in TRUTH:
            raise UsageError(f"{what} must be true or false, not {value!r}")
        return TRUTH.get(value.lower(), True)
    if "str" in annotation:
        return value
    whole = "float" not in annotation
    try:
        number = float(value)
    except ValueError:
        number = math.nan
    if not math.isfinite(number) or (whole and not number.is_integer()):
        raise UsageError(f"{what} must be a {'whole' if whole else 'finite'} number, not {value!r}")
    return int(number) if whole else number


def family(spec: str) -> str:
    """The name of the part that a spec chooses."""
    return spec.partition(":")[0].strip().lower()


def with_option(spec: str, option: str, value: str) -> str:
    """A part's spec with a value for an option, unless it has one."""
    name, _, options = spec.partition(":")
    return spec if option in options else f"{name}:{','.join([*filter(str.strip, [options]), f'{option}={value}'])}"
