import math

import numpy as np
import pytest

from tensorlite import Tensor
from tensorlite.errors import UsageError
from tensorlite.nn import build_model
from tensorlite.nn.ensemble import members_in
from tensorlite.training.config import SETTINGS, Config, read_recipe
from tensorlite.training.settings.results import parse_interval

NUMERIC = [name for name, setting in SETTINGS.items() if setting.kind in (int, float)]


@pytest.mark.parametrize("name", NUMERIC)
def test_every_numeric_setting_is_range_checked(name):
    for value in (-1, math.nan, math.inf, 10**40, True, "3"):
        with pytest.raises(UsageError, match=f"`{name}`"):
            Config.of(**{name: value})


@pytest.mark.parametrize(
    ("settings", "rate"),
    [
        ({}, 0.01),
        ({"adam": True}, 0.001),
        ({"adam": True, "lr": 0.01}, 0.01),
        ({"adam": True, "lr": 0.5, "alpha": 0.002}, 0.002),
        ({"optimizer": "adamw:beta1=0.8", "learning-rate": 0.004}, 0.004),
        ({"optimizer": "adadelta"}, 1.0),
    ],
)
def test_the_rate_comes_from_the_flag_that_suits_the_optimizer(settings, rate):
    assert Config.of(**settings).rate == rate


def test_a_new_optimizer_does_not_inherit_a_rate_on_another_scale():
    assert Config.of(lr=0.3).overlaid({"adam": True}).rate == 0.001
    assert Config.of(optimizer="adadelta").overlaid({"optimizer": "sgd"}).rate == 0.01


def test_rmsprop_has_momentum_only_when_asked():
    assert (Config.of(optimizer="rmsprop").momentum, Config.of(optimizer="rmsprop", momentum=0.5).momentum) == (0, 0.5)


def test_a_limit_typed_alone_lifts_the_other():
    limits = [Config.of(steps=5), Config.of(steps=5, epochs=2), Config.of(steps=5).overlaid({"epochs": 2})]
    assert [(config.steps, config.epochs) for config in limits] == [(5, 0), (5, 2), (None, 2)]


def test_adam_and_another_optimizer_contradict():
    with pytest.raises(UsageError, match="contradicts"):
        Config.of(adam=True, optimizer="sgd")


def test_saved_settings_come_back_without_those_of_the_machine():
    config = Config.of(adam=True, lr=0.1, freeze=["c1", "c2"], threads=7, out="elsewhere")
    assert Config.restored(config.as_json()) == Config.of(adam=True, lr=0.1, freeze="c1,c2")


def test_saving_is_by_steps_or_by_time():
    assert [parse_interval(text) for text in ("200", "30s", "1.5m")] == [
        (200, math.inf),
        (math.inf, 30),
        (math.inf, 90),
    ]
    for text in ("0", "0s", "-3", "soon", "2.5", ""):
        with pytest.raises(UsageError, match="`save_every`"):
            Config.of(save_every=text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_recipe_is_read_as_editors_save_it(tmp_path, encoding):
    (tmp_path / "my.toml").write_bytes('batch-size = 8\r\nname = "é"\r\nsave_every = 5\r\n'.encode(encoding))
    config = Config.of(**read_recipe(tmp_path / "my.toml"))
    assert (config.batch_size, config.name, config.save_every) == (8, "é", "5")


def test_a_recipe_beside_the_models_is_found_by_name(tmp_path, monkeypatch):
    monkeypatch.setattr("importlib.resources.files", {"tensorlite.models": tmp_path}.get)
    (tmp_path / "quick.toml").write_text("steps = 5")
    assert read_recipe("quick") == {"steps": 5}
    with pytest.raises(UsageError, match="one of: quick"):
        read_recipe("slow")


@pytest.mark.parametrize(
    ("text", "cause"),
    [("bach_size = 8", "did you mean 'batch_size'"), ("lr = 'x'", "must be a number"), ("lr 3", "line 1")],
)
def test_a_bad_recipe_is_refused_by_name(tmp_path, text, cause):
    (tmp_path / "my.toml").write_text(text)
    with pytest.raises(UsageError, match=rf"my\.toml.*{cause}"):
        read_recipe(tmp_path / "my.toml")


@pytest.mark.parametrize(("recipe", "members"), [("quick", 1), ("record", 4)])
def test_a_speed_recipe_builds_its_models_for_any_pictures(recipe, members):
    config = Config.of(**read_recipe(recipe))
    model = build_model(config.model, (3, 20, 32), 7, ensemble=config.ensemble).eval()
    assert members_in(model.state_dict()) == members
    assert model(Tensor(np.zeros((2, 3, 20, 32), np.float32))).shape == (2, 7)
