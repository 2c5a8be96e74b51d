"""A network with binary weights: a Function, an optimizer and a layer of one's own, watched through hooks."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.parameter import Parameter
from torch.optim.optimizer import Optimizer

torch.manual_seed(10)


class Binarise(torch.autograd.Function):
    @staticmethod
    def forward(ctx, weight, limit):
        ctx.save_for_backward(weight)
        ctx.limit = limit
        return weight.sign() * weight.abs().mean()

    @staticmethod
    def backward(ctx, gradient):
        (weight,) = ctx.saved_tensors
        gradient = gradient.clone()
        gradient[weight.abs() > ctx.limit] = 0
        return gradient, None


class BinaryLinear(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.weight = Parameter(torch.Tensor(outputs, inputs))
        self.register_parameter("bias", None)
        self.register_buffer("calls", torch.tensor(0))
        self.weight.data.uniform_(-1, 1)

    def forward(self, x):
        self.calls += 1
        return F.linear(x, Binarise.apply(self.weight, 0.9), self.bias)


class SoftSign(Optimizer):
    def __init__(self, params, lr=0.01, decay=0.9):
        super().__init__(params, {"lr": lr, "decay": decay})

    @torch.no_grad()
    def step(self, closure=None):
        for group in self.param_groups:
            for parameter in filter(lambda p: p.grad is not None, group["params"]):
                state = self.state[parameter]
                if len(state) == 0:
                    state["mean"] = torch.zeros_like(parameter)
                state["mean"].mul_(group["decay"]).add_(parameter.grad, alpha=1 - group["decay"])
                parameter.addcdiv_(state["mean"], state["mean"].abs().add_(1e-3), value=-group["lr"])


model = nn.Sequential(BinaryLinear(6, 12), nn.BatchNorm1d(12), nn.Hardtanh(), nn.Linear(12, 2))
optimizer, seen = SoftSign(model.parameters(), lr=0.03), {}
handle = model[2].register_forward_hook(lambda module, inputs, output: seen.update(hidden=output))
model[0].register_forward_pre_hook(lambda module, inputs: inputs[0] * 2)
model[0].weight.register_hook(lambda gradient: gradient * 0.5)
x = torch.randn(64, 6)
y = (x[:, 0] > x[:, 1]).long()
for step in range(6):
    if step == 4:
        model[1].track_running_stats = False
    optimizer.zero_grad()
    loss = F.cross_entropy(scores := model(x), y)
    seen["hidden"].retain_grad()
    loss.backward()
    optimizer.step()
    accuracy = (torch.max(scores.data, 1)[1] == y).sum() / len(y)
    print(f"{step}: loss {loss:.4f}, accuracy {accuracy:.3f}, pull {seen['hidden'].grad.std():.6f}")
handle.remove()
print(
    model[0].calls.item(), f"{model[1].running_var.sum():.4f} {optimizer.state_dict()['state'][0]['mean'].norm():.4f}"
)
