"""Whole scripts, written for PyTorch, print the same with their imports changed.

For that, PyTorch's run takes its random numbers from tensorlite, first weights included.
"""

import re
import sys
import types
import warnings
from pathlib import Path

import numpy as np
import pytest

import tensorlite as tl

SCRIPTS = sorted(Path(__file__).with_name("scripts").glob("*.py"))
NUMBER = re.compile(r"-?\d+\.\d+")


def with_imports_changed(source):
    source = re.sub(r"^import torch$", "import tensorlite as torch", source, flags=re.MULTILINE)
    return re.sub(r"^(import|from) torch\b", r"\1 tensorlite", source, flags=re.MULTILINE)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run(source, name):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        monkeypatch.setitem(sys.modules, name, module := types.ModuleType(name))
        try:
            exec(compile(source, name, "exec"), vars(module))
        finally:
            vars(module)["torch"].set_default_dtype(vars(module)["torch"].float32)
        return capsys.readouterr().out

    return run


def borrow_randomness(torch, patch):
    def ours(x):
        return tl.from_numpy(x.detach().numpy()) if isinstance(x, torch.Tensor) else x

    def drawing(function):
        def draw(*given, dtype=None, **ignored):
            y = torch.from_numpy(function(*map(ours, given)).numpy().copy())
            return y.to(dtype or torch.get_default_dtype()) if y.is_floating_point() else y

        return draw

    def filling(function):
        def fill(x, *given, generator=None, **options):
            with torch.no_grad():
                return x.copy_(torch.from_numpy(function(ours(x).clone(), *given, **options).numpy()))

        return fill

    for name in ("rand", "randn", "randn_like", "randint", "randperm", "multinomial", "bernoulli", "normal"):
        patch(torch, name, drawing(getattr(tl, name)))
    for name in ("uniform_", "normal_", "kaiming_uniform_", "xavier_uniform_"):
        patch(torch.nn.init, name, filling(getattr(tl.nn.init, name)))
    for name in ("uniform_", "normal_"):
        patch(torch.Tensor, name, filling(getattr(tl.Tensor, name)))
    mask = drawing(lambda x, p, training: tl.nn.functional.dropout(tl.ones_like(x), p, training))
    patch(torch.nn.functional, "dropout", lambda x, p, training, inplace=False: x * mask(x, p, training))
    patch(torch.utils.data.dataset, "randperm", torch.randperm)
    patch(torch.utils.data.RandomSampler, "__iter__", lambda self: iter(tl.randperm(len(self)).tolist()))
    patch(torch.backends.m, "__allow_nonbracketed_mutation_flag", True)  # which importing its op database clears
    patch(torch, "manual_seed", tl.manual_seed)
    patch(torch, "compile", lambda model, backend: model)  # whose import alone takes longer than all the scripts


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_a_script_prints_what_it_prints_in_pytorch(script, torch, run, monkeypatch):
    with warnings.catch_warnings(action="error"):
        printed = run(with_imports_changed(script.read_text()), "ours")
    borrow_randomness(torch, monkeypatch.setattr)
    with warnings.catch_warnings(action="ignore"):
        expected = run(script.read_text(), "theirs")
    assert NUMBER.sub("#", printed) == NUMBER.sub("#", expected)
    found, wanted = (np.array(NUMBER.findall(text), float) for text in (printed, expected))
    last_digits = [10.0 ** -len(number.partition(".")[2]) for number in NUMBER.findall(expected)]
    assert len(wanted) >= 3 and (abs(found - wanted) <= 1.5 * np.array(last_digits) + 1e-4 * abs(wanted)).all()
