import pytest

import tensorlite as tl


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "text",
    [
        "StepLR(o, 3, 0.5)",
        "MultiStepLR(o, [2, 2, 7])",
        "ExponentialLR(o, 0.9)",
        "LambdaLR(o, lambda epoch: 1 / (1 + epoch))",
        "ConstantLR(o)",
        "CosineAnnealingLR(o, 5, 0.01)",
        "CosineAnnealingWarmRestarts(o, 2, 2, 0.01)",
        "OneCycleLR(o, [1, 2], epochs=2, steps_per_epoch=7)",
        "OneCycleLR(o, 1, 14, anneal_strategy='linear')",
        "SequentialLR(o, [LinearLR(o, 0.1, total_iters=3), CosineAnnealingLR(o, 9)], [4])",
        "ReduceLROnPlateau(o, patience=1, cooldown=1, min_lr=0.002)",
        "ReduceLROnPlateau(o, 'max', patience=2)",
    ],
)
def test_a_scheduler_sets_pytorchs_rates_and_momenta_across_a_resume(text, torch):
    def course(lib):
        def start():
            groups = [{"params": [lib.zeros(1, requires_grad=True)], "lr": rate} for rate in (0.1, 0.3)]
            optimizer = lib.optim.Adam(groups)
            return optimizer, eval(text, vars(lib.optim.lr_scheduler) | {"o": optimizer})

        (optimizer, scheduler), seen = start(), []
        for epoch in range(14):
            if epoch == 6 and lib is tl:
                states, (optimizer, scheduler) = (optimizer.state_dict(), scheduler.state_dict()), start()
                optimizer.load_state_dict(states[0])
                scheduler.load_state_dict(states[1])
            seen += [value for group in optimizer.param_groups for value in (group["lr"], group["betas"][0])]
            scheduler.step(*[abs(epoch - 3)] * ("Plateau" in text))
        return seen

    assert course(tl) == pytest.approx(course(torch), abs=1e-12)
