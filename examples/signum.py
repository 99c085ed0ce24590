"""headway run examples/signum.yaml --plugin examples/signum.py"""

import torch

from headway import optimizer


class Signum(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self, closure):
        with torch.enable_grad():
            loss = closure()
        for group in self.param_groups:
            for parameter in group["params"]:
                average = self.state[parameter].setdefault("average", torch.zeros_like(parameter))
                average.lerp_(parameter.grad, 1 - group["momentum"])
                parameter.sub_(average.sign(), alpha=group["lr"])
        return loss


@optimizer
def signum(model, lr, momentum):
    """Steps by the sign of the gradient's moving average."""
    return Signum(model.parameters(), {"lr": lr, "momentum": momentum})
