"""What the caller's own parts must remember for a resume to be exact, and a list of what they cannot."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tensorlite.errors import StateError
from tensorlite.graph.surroundings import PLAIN, Surroundings
from tensorlite.nn import Module
from tensorlite.parallel.network import Network
from tensorlite.store.state import State
from tensorlite.store.trees import from_tree, to_tree
from tensorlite.training.start.fingerprints import name_of
from tensorlite.training.start.user_parts import UserParts

SAVED_BY_THE_BASE = ("param_groups", "defaults", "state", "steps", "_schedule", "_penalties", "_settings")


class UserState:
    """The callbacks' `state`, the `state_dict` of each part that has one, and plain attributes that changed."""

    def __init__(self, own: UserParts, model: Module, optimizer: Any, notify: Callable[[str], None]) -> None:
        self.notify, self.state, self.lost = notify, dict[str, Any](), set[str]()
        self._optimizer = optimizer
        parts = {"optimizer": optimizer if self._groups else None, "schedule": own.schedule, "augment": own.augment}
        names = [name_of(callback) for callback in own.callbacks]
        self._parts: dict[str, Any] = {
            f"the {role}, {name_of(part)}": part for role, part in parts.items() if part is not None
        }
        self._watches: list[tuple[str, Callable[[], bool]]] = []
        for part in filter(None, (own.schedule, own.augment)):
            self.watch(part)
        if self._groups and "state_dict" not in vars(type(optimizer)):  # an inherited one knows only its own
            first = _additions(optimizer)
            self._watches.append((f"values that {name_of(optimizer)} holds", lambda: _additions(optimizer) != first))
        for at, name in enumerate(names):
            self._parts[f"callback {names[:at].count(name) + 1}, {name}"] = own.callbacks[at]
        self._holders = {f"model.{name}": module for name, module in model.named_modules()} | {"loss": own.loss}
        self._first, self._given = self.attributes(), self._settings()

    @property
    def _groups(self) -> list[dict[str, Any]]:
        return getattr(self._optimizer, "param_groups", [])

    def watch(self, part: Any) -> None:
        """Note it if a part changes values that are not saved."""

        def changed() -> bool:
            return any(self._unsaved(surroundings)) or surroundings.array_contents() != arrays

        if not hasattr(part, "state_dict"):
            arrays = (surroundings := Surroundings(part)).array_contents()
            self._watches.append((f"values that {name_of(part)} holds or reaches", changed))

    def watch_model(self, network: Network) -> None:
        """The same for what the model or the loss changes in each step."""

        def changed() -> bool:
            return not network.guard.settled and any(self._unsaved(network.eager.surroundings))

        self._watches.append(("values that the model or the loss keeps from step to step", changed))

    def _unsaved(self, surroundings: Surroundings) -> Iterator[bool]:
        saved = {id(getattr(holder, "__dict__", None)) for holder in self._holders.values()}
        for holder, before in surroundings.changes():
            old, new = ([id(x) for x in values if not isinstance(x, PLAIN)] for values in (before, holder.read()))
            yield id(holder.owner) not in saved or old != new

    def attributes(self) -> dict[tuple[str, str], Any]:
        return {
            (path, name): value
            for path, holder in self._holders.items()
            for name, value in getattr(holder, "__dict__", {}).items()
            if isinstance(value, PLAIN)
        }

    def saved(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The state's `own`, and the extras that it names."""
        values = {name: part.state_dict() for name, part in self._parts.items() if hasattr(part, "state_dict")}
        changed = {key: value for key, value in self.attributes().items() if self._first.get(key) != value}
        others = {"the callbacks' state": self.state, "attributes": changed, "given": self._given}
        trees, arrays = {}, dict[str, np.ndarray]()
        for name, value in (values | {name: value for name, value in others.items() if value}).items():
            try:
                trees[name] = to_tree(value, "own", arrays)
            except TypeError as error:
                if (loss := f"{name} ({error})") not in self.lost:
                    self.lost.add(loss)
                    self.notify(f"A resume will not restore {loss}.")
        self.lost.update(name for name, has_changed in self._watches if has_changed())
        return {name: part for name, part in (("trees", trees), ("lost", sorted(self.lost))) if part}, arrays

    def restore(self, state: State) -> None:
        try:
            values = {name: from_tree(tree, state.extras) for name, tree in state.own.get("trees", {}).items()}
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise StateError(f"{state.path} is damaged: its own parts cannot be read; use another copy") from error
        self.state.update(values.get("the callbacks' state", {}))
        for (path, name), value in values.get("attributes", {}).items():
            if self._holders.get(path) is not None:
                setattr(self._holders[path], name, value)
                self._first.pop((path, name), None)
        for name, part in self._parts.items():
            if name in values:
                part.load_state_dict(values[name])
        for group, now, before in zip(self._groups, self._given, values.get("given", ()), strict=False):
            for name in [name for name in now if now[name] not in (before.get(name), group.get(name))]:
                self.notify(f"Changed the optimizer's {name}: {group.get(name)} -> {now[name]}")
                group[name] = now[name]
        if lost := state.own.get("lost"):
            self.notify(
                f"The resume may not be exact, since the state does not hold {'; '.join(map(str, lost))}. "
                "Keep such values in a callback's `state`, or give their owner state_dict() and load_state_dict()."
            )

    def _settings(self) -> list[dict[str, Any]]:
        """The optimizer's, as they were given. One that is given another value on resume wins over the saved one."""
        return [{k: v for k, v in group.items() if isinstance(v, (*PLAIN, tuple))} for group in self._groups]


def _additions(optimizer: Any) -> str:
    saved = SAVED_BY_THE_BASE if hasattr(optimizer, "state_dict") else ("param_groups",)
    return repr({name: value for name, value in vars(optimizer).items() if name not in saved})
