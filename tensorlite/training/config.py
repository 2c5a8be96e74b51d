"""All the settings of a run, in one object."""

import difflib
import os
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any, Self

from tensorlite.errors import UsageError
from tensorlite.robust.settings import RobustSettings
from tensorlite.settings import Group, Scope, Setting, flag
from tensorlite.shell import command
from tensorlite.training.federated.settings import FederatedSettings
from tensorlite.training.genetic.settings import GeneticSettings, GrowthSettings
from tensorlite.training.settings.data import DataSettings, FormSettings, SourceSettings
from tensorlite.training.settings.limits import LimitSettings
from tensorlite.training.settings.model import ModelSettings
from tensorlite.training.settings.optimizer import OptimizerSettings
from tensorlite.training.settings.results import ResultSettings
from tensorlite.training.settings.workers import WorkerSettings


@dataclass(frozen=True)
class Config(
    SourceSettings, FormSettings, DataSettings, ModelSettings, OptimizerSettings, LimitSettings, ResultSettings,
    WorkerSettings, RobustSettings, FederatedSettings, GeneticSettings, GrowthSettings,
):  # fmt: skip
    """Make one with `Config.of`, which checks each value and notes that it was given."""

    typed: frozenset[str] = frozenset()  # the settings that the user gave, now or earlier in the run

    def __post_init__(self) -> None:
        object.__setattr__(self, "lr", self.rate)  # so that what is stored is the rate in use

    @classmethod
    def of(cls, **settings: Any) -> Self:
        """The defaults, overlaid with `settings`."""
        return cls().overlaid(settings)

    @classmethod
    def restored(cls, saved: Mapping[str, Any]) -> Self:
        """The inverse of `as_json`, without what belongs to one start."""
        kept = {name: SETTINGS[name].checked(saved[name]) for name in INHERITED if name in saved}
        return cls(**kept, typed=frozenset(kept.keys() & saved.get("typed", ())))

    def as_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in SETTINGS} | {"typed": sorted(self.typed)}

    def overlaid(self, settings: Mapping[str, Any]) -> Self:
        """A copy in which `settings` win, together with what they imply."""
        given = {(declared := declared_as(key)).name: declared.checked(value) for key, value in settings.items()}
        config = replace(self, **given, typed=self.typed | set(given))
        for group in GROUPS:
            if implied := group.implied(self, config, given):
                config = replace(config, **implied)
        return config

    def check_all(self, just_typed: Collection[str]) -> None:
        """Refuse what cannot work or would do nothing."""
        for name, declared in SETTINGS.items():
            if name in just_typed and declared.needs and not getattr(self, declared.needs):
                raise UsageError(
                    f"{flag(name)} has no effect without {flag(declared.needs)}; add that, or leave it out"
                )
        for group in GROUPS:
            group.check(self)

    @property
    def shard_count(self) -> int:
        """The parts of a full batch that is cut. It follows from the settings alone, never from the machine."""
        return self.shards or max(1, min(32, round(self.batch_size / 16 / self.ensemble), self.clients or 32))

    @property
    def independent_shards(self) -> bool:
        """True if the settings ask for workers with batches of their own. If not, cutting must change nothing."""
        measures_shards = self.adaptive_batch and self.batch_test == "shards"
        return bool(self.shards or self.federated or self.compares_shards or measures_shards)


GROUPS: tuple[type[Group], ...] = Config.__bases__
SETTINGS = {name: declared for group in GROUPS for name, declared in group.settings().items()}


def in_scope(*scopes: Scope) -> list[str]:
    return [name for name, declared in SETTINGS.items() if declared.scope in scopes]


INHERITED = in_scope("weights", "length", "record")  # by a resume
DATA_FORM = tuple(FormSettings.settings())


def declared_as(key: str) -> Setting:
    name = key.replace("-", "_").replace("learning_rate", "lr")
    if name not in SETTINGS:
        close = difflib.get_close_matches(name, SETTINGS, 1)
        hint = f"did you mean {close[0]!r}?" if close else f"`{command('help', 'all')}` lists them"
        raise UsageError(f"there is no setting called {key!r}; {hint}")
    return SETTINGS[name]


def built_in(suffix: str) -> dict[str, Traversable]:
    """The files of the models (".py") or of the recipes (".toml"), by name."""
    files = sorted(resources.files("tensorlite.models").iterdir(), key=lambda file: file.name)
    return {
        file.name.removesuffix(suffix): file for file in files if file.name.endswith(suffix) and file.name[0] != "_"
    }


def read_recipe(source: str | os.PathLike[str]) -> dict[str, Any]:
    """The settings in a TOML file, or in the built-in recipe of that name."""
    recipes = built_in(".toml")
    file = Path(source) if Path(source).is_file() else recipes.get(str(source))
    if file is None:
        raise UsageError(f"there is no file {source}; give --config a TOML file or one of: {', '.join(recipes)}")
    try:
        settings = tomllib.loads(file.read_text("utf-8-sig"))
        Config().overlaid(settings)  # to blame the file for its own mistakes
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot use the settings in {source}: {error}") from None
    return settings
