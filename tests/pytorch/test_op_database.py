"""PyTorch's own databases of calls to ops, layers and optimizers, made word for word in both libraries.

A call that PyTorch takes must give its values, dtypes and gradients, and share memory as it does; or else raise.
"""

import collections
import copy
import functools
import itertools
import warnings

import numpy as np
import pytest

import tensorlite as tl

torch = pytest.importorskip("torch", reason="PyTorch is the oracle of this test")
pytest.importorskip("expecttest", reason="PyTorch's databases import it")

DTYPES = {getattr(torch, name): getattr(tl, name) for name in ("float", "double", "long", "int", "uint8", "bool")}
MOST_SAMPLES, MOST_ELEMENTS = 40, 10_000
UNDEFINED = ("empty", "new_empty", "rand", "bernoulli", "multinomial", "normal", "uniform")  # only shapes can agree
SWAPPED = ("einsum", "where", "nn.functional.embedding")  # the database has their second argument first


class Foreign(Exception):
    """A call with an argument that tensorlite has no kind for."""


def leaves(nest):
    parts = nest.values() if isinstance(nest, dict) else nest
    return [x for part in parts for x in leaves(part)] if isinstance(nest, (list, tuple, dict)) else [nest]


def translated(nest, library, with_gradient):
    again = functools.partial(translated, library=library, with_gradient=with_gradient)
    if isinstance(nest, dict):
        return {name: again(value) for name, value in nest.items()}
    if isinstance(nest, (list, tuple)):
        return (list if isinstance(nest, list) else tuple)(map(again, nest))
    if isinstance(nest, torch.Tensor):
        if nest.dtype not in DTYPES or nest.layout != torch.strided or nest.numel() > MOST_ELEMENTS:
            raise Foreign
        return library.tensor(nest.detach().numpy().copy(), requires_grad=with_gradient and nest.requires_grad)
    if isinstance(nest, (complex, torch.nn.Module)) or (isinstance(nest, torch.dtype) and nest not in DTYPES):
        raise Foreign
    if library is tl and isinstance(nest, (torch.dtype, torch.device)):
        return DTYPES.get(nest, "cpu")
    return getattr(library.nn.functional, nest.__name__, nest) if callable(nest) else nest


def values(x):
    return np.array(x.detach().numpy()) if hasattr(x, "detach") else np.array(np.nan if x is None else x)


def observed(library, call, arguments, with_gradient):
    """The results, the gradients of a fixed sum of them, and the arguments after the results are overwritten."""
    given = translated(arguments, library, with_gradient)
    tensors = [x for x in leaves(given) if isinstance(x, library.Tensor)]
    results = leaves(call(library, tensors, *given))
    seen = {f"result {at}": values(y) for at, y in enumerate(results)}
    floats = [y for y in results if isinstance(y, library.Tensor) and y.is_floating_point()]
    weights = [np.random.default_rng(0).uniform(0.5, 1.5, tuple(y.shape)) for y in floats]
    total = sum((y * library.tensor(w, dtype=y.dtype)).sum() for y, w in zip(floats, weights, strict=True))
    if getattr(total, "requires_grad", False):
        total.backward()
    for at, x in enumerate(tensors):
        if x.requires_grad:
            seen[f"gradient {at}"] = np.zeros_like(values(x)) if x.grad is None else values(x.grad)
    if floats and floats[0].numel() > 1 and floats[0].is_contiguous():
        floats[0].detach().fill_(7)
        seen |= {f"argument {at}": values(x) for at, x in enumerate(tensors)}
    return seen


def difference(theirs, ours, compare_values=True, tolerance=2e-3):
    if {name for name in theirs if "argument" not in name} != {name for name in ours if "argument" not in name}:
        return f"gives {list(ours)}, not {list(theirs)}"
    for name in filter(ours.__contains__, theirs):
        a, b = theirs[name], ours[name]
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            return f"{name} is {b.dtype}{b.shape}, not {a.dtype}{a.shape}"
        scale = np.abs(a[np.isfinite(a)].astype(float)).max(initial=2 if "gradient" in name else 1e-2)
        if compare_values and not np.allclose(b, a, tolerance, scale * tolerance / 10, equal_nan=True):
            return f"{name} is {b.ravel()[:6]}, not {a.ravel()[:6]}"
    return None


class Verdicts:
    def __init__(self):
        self.agreeing, self.wrong = collections.Counter(), {}

    def judge(self, name, call, arguments, with_gradient, compare_values=True, **tolerance):
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            try:
                theirs = observed(torch, call, arguments, with_gradient)
                ours = observed(tl, call, arguments, with_gradient)
            except Exception:  # either may refuse
                return
            if not (why := difference(theirs, ours, compare_values, **tolerance)):
                self.agreeing[name] += 1
            elif not compare_values or not difference(theirs, observed(torch, call, arguments, with_gradient)):
                shown = [tuple(x.shape) if isinstance(x, torch.Tensor) else x for x in leaves(arguments)]
                self.wrong.setdefault(name, f"{shown} {list(arguments[1])}: {why}")  # unless it is random


def find(library, path):
    return functools.reduce(lambda owner, name: getattr(owner, name, None), path.split("."), library)


def forms_of(name):
    def function(library, tensors, given, options):
        given = (given[1], given[0], *given[2:]) if name in SWAPPED else given
        return find(library, name)(*given, **options)

    def method(library, tensors, given, options):
        found = getattr(given[0], name)
        return found(*given[1:], **options) if callable(found) else found

    def in_place(library, tensors, given, options):
        getattr(x := given[0].clone(), f"{name}_")(*given[1:], **options)
        return x

    paths = {function: name, method: f"Tensor.{name}", in_place: f"Tensor.{name}_"}
    return [form for form, path in paths.items() if all(find(library, path) is not None for library in (tl, torch))]


def without_indices(form):
    """Which of several equal integers is picked is not defined."""
    return lambda *given: leaves(form(*given))[0]


@pytest.mark.slow
def test_no_op_disagrees():
    from torch.testing._internal.common_methods_invocations import op_db

    verdicts = Verdicts()
    for op, dtype in itertools.product(op_db, (torch.float32, torch.int64)):
        if dtype in op.supported_dtypes("cpu") and (forms := forms_of(op.name)):
            floats = dtype.is_floating_point
            forms = forms if floats or op.name not in ("topk", "median") else [*map(without_indices, forms)]
            samples = op.sample_inputs("cpu", dtype, requires_grad=(with_gradient := floats and op.supports_autograd))
            for sample, form in itertools.product(itertools.islice(samples, MOST_SAMPLES), forms):
                arguments = (sample.input, *sample.args), sample.kwargs
                verdicts.judge(op.name, form, arguments, with_gradient, not op.name.startswith(UNDEFINED))
    assert not verdicts.wrong, "\n".join(f"{name} {why}" for name, why in verdicts.wrong.items())
    assert len(verdicts.agreeing) > 200 and verdicts.agreeing.total() > 6000


@pytest.mark.slow
def test_no_layer_disagrees():
    from torch.testing._internal.common_modules import module_db

    def run(name, training, weights, library, tensors, given, options, sizes, settings):
        layer = getattr(library.nn, name)(*sizes, **settings).train(training)
        if not name.endswith("Loss"):  # PyTorch comes first
            layer.load_state_dict(weights.setdefault("first", copy.deepcopy(layer.state_dict())))
        tensors += [x for _, x in sorted(layer.named_parameters())]
        return layer(*given, **options), [x for name, x in sorted(layer.named_buffers()) if "running" in name]

    verdicts = Verdicts()
    for info, training in itertools.product(module_db, (True, False)):
        if getattr(torch.nn, name := info.module_cls.__name__, None) is info.module_cls and hasattr(tl.nn, name):
            samples = info.module_inputs_func(info, "cpu", torch.float32, requires_grad=True, training=training)
            for sample in itertools.islice((x for x in samples if x.forward_input), MOST_SAMPLES // 2):
                parts = sample.forward_input, sample.constructor_input
                arguments = [x for part in parts for x in (part.args, part.kwargs)]
                verdicts.judge(name, functools.partial(run, name, training, {}), arguments, True)
    assert not verdicts.wrong, "\n".join(f"{name} {why}" for name, why in verdicts.wrong.items())
    assert len(verdicts.agreeing) > 55


def test_no_optimizer_disagrees():
    from torch.testing._internal.common_optimizers import optim_db

    def run(name, library, tensors, given, options):
        weight, draws = library.nn.Parameter(given[0].clone()), np.random.default_rng(1)
        optimizer = getattr(library.optim, name)([weight], **options)
        for _ in range(12):
            optimizer.zero_grad()
            (weight * weight * library.tensor(draws.normal(size=(8, 5)))).sum().backward()
            optimizer.step()
        return weight.detach() - given[0]

    verdicts, start = Verdicts(), torch.from_numpy(np.random.default_rng(0).normal(size=(8, 5)))
    for info in optim_db:
        if hasattr(tl.optim, name := info.optim_cls.__name__):
            for sample in info.optim_inputs_func(device="cpu"):
                tolerance = 0.5 if name == "Muon" else 1e-5  # PyTorch's works in bfloat16
                verdicts.judge(
                    name, functools.partial(run, name), ((start,), sample.kwargs), False, tolerance=tolerance
                )
    assert not verdicts.wrong and len(verdicts.agreeing) == 7
