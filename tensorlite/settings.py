"""Declaring a setting. Its flag, its TOML key, its keyword, its check and its place in a state all follow from that.

Settings come in groups, each beside the code that obeys it. `training.config.Config` has them all.
"""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from typing import Annotated, Any, ClassVar, Literal, get_args

import msgspec

from tensorlite.errors import UsageError

Scope = Literal["weights", "length", "record", "start"]

WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


SWITCHES = {"true": True, "on": True, "yes": True, "1": True, "false": False, "off": False, "no": False, "0": False}


LARGEST_COUNT = 2**62
LARGEST_FLOAT = 3e38  # float32 holds this, and SQLite the count
BOUNDS = {"[": ("ge", "at least"), "(": ("gt", "above"), "]": ("le", "at most"), ")": ("lt", "below")}


@dataclass(frozen=True)
class Setting:
    """`scope` is what it changes: the weights, the run's length, what is recorded, or only the present start."""

    default: Any
    help: str
    within: str = ""  # an interval, such as "[0, 1)"
    _: KW_ONLY
    scope: Scope = "weights"
    metavar: str = ""
    aliases: Sequence[str] = ()
    needs: str = ""  # the setting without which it does nothing
    convert: Callable[[Any], Any] | None = None  # for other forms that Python and TOML may give
    stays: bool = False  # with the weights, also in a new run that starts from them
    names_part: bool = False  # `tl.fit` may be given an object instead, which a resume must be given again
    common: bool = False  # on the first screen of the help, which shows its first sentence
    name: str = ""  # these three come from the field
    kind: type = str
    topic: str = ""

    @property
    def placeholder(self) -> str:
        return self.metavar or {int: "N", float: "X", str: "TEXT", bool: ""}[self.kind]

    def checked(self, value: Any) -> Any:
        """Return `value` as the plain type that the setting has, or refuse it."""
        if value is None and self.default is None:
            return None
        value = value.item() if hasattr(value, "item") and not getattr(value, "ndim", 0) else value
        value = str(value) if isinstance(value, os.PathLike) else value
        plain = self.convert(value) if self.convert else value
        for words, wanted in self._demands:
            try:
                converted = msgspec.convert(plain, wanted)
            except msgspec.ValidationError:
                raise UsageError(f"{flag(self.name)} must be {words}, not {value!r}") from None
        return plain if self.convert else converted

    def parse(self, word: str) -> Any:
        """Its value in NAME=WORD. A switch is on or off, and none leaves a setting unset."""
        if word.lower() == "none" and self.default is None:
            return None
        try:
            return SWITCHES[word.lower()] if self.kind is bool else self.kind(word)
        except (KeyError, ValueError):
            raise UsageError(f"each value of {self.name} must be {WORDS[self.kind]}, not {word!r}") from None

    @functools.cached_property
    def _demands(self) -> list[tuple[str, Any]]:
        demands: list[tuple[str, Any]] = [(WORDS[self.kind], self.kind)]
        for bracket, text in zip(self.within[:1] + self.within[-1:], self.within[1:-1].split(","), strict=False):
            (key, words), bound = (
                BOUNDS[bracket],
                self.kind(min(float(text), LARGEST_COUNT if self.kind is int else LARGEST_FLOAT)),
            )
            demands.append((f"{words} {bound:g}", Annotated[self.kind, msgspec.Meta(**{key: bound})]))
        return demands


def setting(default: Any, text: str, within: str = "", **facts: Any) -> Any:
    """A field of a `Group`. `facts` are the other fields of `Setting`."""
    return field(default=default, metadata={"setting": Setting(default, text, within, **facts)})


@dataclass(frozen=True)
class Group:
    """Settings that belong together. Its functions are given whole configurations."""

    topic: ClassVar[str]  # of the help

    @classmethod
    def settings(cls) -> dict[str, Setting]:
        return {
            each.name: replace(
                each.metadata["setting"], name=each.name, kind=(get_args(each.type) or [each.type])[0], topic=cls.topic
            )
            for each in fields(cls)
        }

    @staticmethod
    def implied(before: Any, after: Any, given: Mapping[str, Any]) -> dict[str, Any]:
        """What else changes when the settings that are `given` turn one configuration into another."""
        return {}

    @staticmethod
    def check(config: Any) -> None:
        """Refuse what cannot work or would do nothing, before any data is read."""


def flag(name: str, on: bool = True) -> str:
    return ("--" if on else "--no-") + name.replace("_", "-")


def spell(value: object) -> str:
    """The inverse of `Setting.parse`."""
    return {None: "none", True: "on", False: "off"}[value] if value is None or isinstance(value, bool) else str(value)


def listed(value: Any) -> Any:
    """A list as "a,b", and a dict as "a=1,b=2"."""
    if isinstance(value, Mapping):
        return ",".join(f"{name}={each}" for name, each in value.items())
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else value


def number_or_text(value: Any) -> Any:
    return str(value) if type(value) is int else value
