import math

import pytest

import tensorlite as tl
from tensorlite.errors import UsageError
from tensorlite.optim import lr_scheduler

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
COUNTING = [
    "StepLR(o, 3, 0.5, last_epoch=last)",
    "MultiStepLR(o, [2, 2, 7], last_epoch=last)",
    "ExponentialLR(o, 0.9, last_epoch=last)",
    "LambdaLR(o, lambda epoch: 1 / (1 + epoch), last_epoch=last)",
    "LinearLR(o, 0.1, total_iters=7, last_epoch=last)",
    "LinearLR(o, 0.1, total_iters=0, last_epoch=last)",
    "ConstantLR(o, last_epoch=last)",
    "ConstantLR(o, 0.5, 0, last_epoch=last)",
    "CosineAnnealingLR(o, 5, 0.01, last_epoch=last)",
    "CosineAnnealingWarmRestarts(o, 2, 2, 0.01, last_epoch=last)",
    "CosineAnnealingWarmRestarts(o, 4, last_epoch=last)",
    "OneCycleLR(o, [1, 2], epochs=2, steps_per_epoch=7, last_epoch=last)",
    "OneCycleLR(o, 1, 14, anneal_strategy='linear', last_epoch=last)",
    "OneCycleLR(o, 1, 15, pct_start=1.0, last_epoch=last)",
    "OneCycleLR(o, 1, 14, base_momentum=[0.8, 0.7], three_phase=True, last_epoch=last)",
]
OTHERS = [
    "SequentialLR(o, [LinearLR(o, 0.1, total_iters=3), CosineAnnealingLR(o, 9)], [4])",
    "SequentialLR(o, [LinearLR(o, 0.1, total_iters=3), OneCycleLR(o, 1, 12)], [4])",
    "SequentialLR(o, [OneCycleLR(o, 1, 8), ExponentialLR(o, 0.9)], [8])",
    "SequentialLR(o, [ConstantLR(o), ExponentialLR(o, 0.9), OneCycleLR(o, 1, 9)], [3, 7])",
    "ReduceLROnPlateau(o, patience=1, cooldown=1, min_lr=0.002)",
    "ReduceLROnPlateau(o, 'max', patience=2)",
]


def course(lib, text, stop=None, how=()):
    """The rates and momenta of 14 epochs. At epoch `stop` all is made anew, in the steps that `how` lists."""

    def new_optimizer():
        return lib.optim.Adam([{"params": [lib.zeros(1, requires_grad=True)], "lr": rate} for rate in (0.1, 0.3)])

    def new_scheduler(last):
        return eval(text, vars(lib.optim.lr_scheduler) | {"o": optimizer, "last": last})

    optimizer, seen = new_optimizer(), []
    scheduler = new_scheduler(-1)
    for epoch in range(14):
        if epoch == stop:
            states, optimizer = (optimizer.state_dict(), scheduler.state_dict()), new_optimizer()
            for action in how:
                if action == "load optimizer":
                    optimizer.load_state_dict(states[0])
                elif action == "load scheduler":
                    scheduler.load_state_dict(states[1])
                else:
                    scheduler = new_scheduler(epoch - 1 if action == "make at last_epoch" else -1)
        seen += [value for group in optimizer.param_groups for value in (group["lr"], group["betas"][0])]
        scheduler.step(*[abs(epoch - 3)] * ("Plateau" in text))
    return seen


@pytest.mark.parametrize("text", COUNTING + OTHERS)
def test_a_scheduler_sets_pytorchs_rates_and_momenta_across_a_resume(text, torch):
    resumed = course(tl, text, 6, ["make", "load optimizer", "load scheduler"])
    assert resumed == pytest.approx(course(torch, text), abs=1e-12)
    for how in (["load optimizer", "make", "load scheduler"], ["make", "load scheduler"]):
        assert course(tl, text, 6, how) == pytest.approx(course(torch, text, 6, how), abs=1e-12)


@pytest.mark.parametrize("text", COUNTING)
def test_a_scheduler_made_anew_with_last_epoch_sets_pytorchs_rates_from_any_epoch(text, torch):
    how = ["load optimizer", "make at last_epoch"]
    for stop in range(1, 10):
        assert course(tl, text, stop, how) == pytest.approx(course(torch, text, stop, how), abs=1e-12)


def test_a_cosine_made_anew_with_last_epoch_stays_on_its_curve():
    seen = course(tl, "CosineAnnealingLR(o, 20, last_epoch=last)", 8, ["load optimizer", "make at last_epoch"])
    assert seen[::4] == pytest.approx([0.05 * (1 + math.cos(math.pi * epoch / 20)) for epoch in range(14)])


def test_warm_restarts_go_on_from_a_fraction_of_an_epoch_as_pytorchs_do(torch):
    def seen(lib):
        optimizer = lib.optim.SGD([lib.zeros(1, requires_grad=True)], 0.1)
        scheduler = lib.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 2, 2)
        for epoch in (None, 4.5, None, None, 1, None):
            scheduler.step(epoch)
            yield from (scheduler.last_epoch, *scheduler.get_last_lr())

    assert list(seen(tl)) == pytest.approx(list(seen(torch)))


@pytest.mark.parametrize(
    ("text", "cure"),
    [
        ("StepLR(o, 3, last_epoch=4)", "load the optimizer's state first"),
        ("OneCycleLR(o, 1, 9, last_epoch=4)", "load the optimizer's state first"),
        ("SequentialLR(o, [ConstantLR(o), StepLR(o, 3)], [2], last_epoch=4)", "load_state_dict"),
        ("SequentialLR(o, [SequentialLR(o, [ConstantLR(o)], []), StepLR(o, 3)], [2])", "in one list"),
    ],
)
def test_a_scheduler_that_could_not_give_the_right_rates_is_refused(text, cure):
    with pytest.raises(UsageError, match=cure):
        eval(text, vars(lr_scheduler) | {"o": tl.optim.SGD([tl.zeros(1, requires_grad=True)])})
