import pytest

from tensorlite.errors import UsageError
from tensorlite.optim.schedules import SHAPES, Schedule


@pytest.mark.parametrize(
    ("text", "step", "rate"),
    [
        ("fixed", 5000, 1e-3),
        ("exponential", 5000, 9.79796e-4),
        ("exponential:rate=0.5,steps=10", 20, 2.5e-4),
        ("triangular:steps=100,pct_start=0.2", 0, 5e-5),
        ("triangular:steps=100,pct_start=0.2", 20, 1e-3),
        ("triangular:steps=100,pct_start=0.2", 60, 5e-4),
        ("triangular:steps=100,pct_start=0.2", 99, 1.25e-5),
        ("triangular:steps=4", 0, 1e-3),
        ("polynomial", 5000, 5.5e-4),
        ("polynomial", 50_000, 1e-4),
        ("polynomial:steps=10,power=2,end=0", 5, 2.5e-4),
    ],
)
def test_a_schedule_gives_the_worked_value(text, step, rate):
    assert Schedule(text).rate(1e-3, step) == pytest.approx(rate)


@pytest.mark.parametrize(
    ("text", "name", "options"),
    [
        ("cosine", "CosineAnnealingLR", {"T_max": 100}),
        ("cosine:end=0.01", "CosineAnnealingLR", {"T_max": 100, "eta_min": 0.01}),
        ("one-cycle", "OneCycleLR", {"max_lr": 0.1, "total_steps": 100, "cycle_momentum": False}),
    ],
)
def test_a_schedule_follows_pytorch(torch, text, name, options):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=0.1)
    theirs, ours = getattr(torch.optim.lr_scheduler, name)(optimizer, **options), Schedule(text, horizon=100)
    for step in range(100):
        assert ours.rate(0.1, step) == pytest.approx(theirs.get_last_lr()[0])
        optimizer.step()
        theirs.step()


def test_a_warm_up_comes_before_the_schedule_and_within_the_horizon():
    schedule = Schedule("cosine", horizon=8, warmup=4)
    assert [schedule.rate(1, step) for step in range(7)] == pytest.approx([0.25, 0.5, 0.75, 1, 1, 0.853553, 0.5])


@pytest.mark.parametrize(("text", "rate"), [("cosine", 0.1), ("one-cycle", 0.1), ("cosine:end=0.25", 0.25)])
def test_past_its_horizon_a_schedule_names_a_usable_rate_once(text, rate):
    notices = []
    schedule = Schedule(text, horizon=10, notify=notices.append)
    assert [schedule.rate(1, step) for step in range(20)][10:] == [rate] * 10
    assert len(notices) == 1
    assert f"rate of {rate}" in notices[0]


@pytest.mark.parametrize("text", SHAPES)
@pytest.mark.parametrize("warmup", [0, 1, 5])
def test_the_shortest_runs_still_get_rates(text, warmup):
    for horizon in range(1, 12):
        assert all(0 < Schedule(text, horizon, warmup).rate(1, step) <= 1 for step in range(15))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("linear", "fixed, cosine, one-cycle, triangular, exponential, polynomial"),
        ("exponential:gamma=0.5", "rate, steps"),
        ("exponential:rate=2", "at most 1"),
        ("polynomial:steps=0", "above 0"),
        ("one-cycle:steps=9,pct_start=1", "below 1"),
        ("cosine", "needs to know when training ends"),
    ],
)
def test_a_bad_schedule_is_refused_with_the_cure(text, message):
    with pytest.raises(UsageError, match=message):
        Schedule(text)
