"""From a loss to new weights: gradients, clipping and the optimiser's step."""

import torch as th
from torch.optim.adam import adam

# The public function costs a small network a tenth of its speed. Its private kernel is called only in these releases,
# on which the tests hold the two equal.
CALLS_KERNEL = th.__version__.startswith(("2.8.", "2.13."))

_SMALL_NETWORK = 100_000  # weights, up to which copying them is quicker than another call into torch


class OptimizerStep:
    """Any optimiser, stepped as SB3 steps it."""

    def __init__(self, optimizer: th.optim.Optimizer, max_grad_norm: float | None) -> None:
        self.optimizer = optimizer
        self.max_grad_norm = max_grad_norm
        self.parameters = [p for group in optimizer.param_groups for p in group["params"] if p.requires_grad]

    def read_learning_rate(self) -> None:
        """Take note of the optimiser's learning rate, which SB3's schedule sets."""

    def __call__(self, loss: th.Tensor) -> None:
        self.optimizer.zero_grad()
        loss.backward()
        if self.max_grad_norm is not None:
            th.nn.utils.clip_grad_norm_(self.parameters, self.max_grad_norm)
        self.optimizer.step()


class FusedAdamStep(OptimizerStep):
    """Adam with the clipping folded into its fused kernel. It never waits for the GPU, so a graph can capture it.

    It works on the optimiser's own state and changes none of its flags, so what is saved is plain Adam.
    """

    def __init__(self, optimizer: th.optim.Optimizer, max_grad_norm: float | None) -> None:
        super().__init__(optimizer, max_grad_norm)
        device = self.parameters[0].device
        states = [optimizer.state[parameter] for parameter in self.parameters]
        for parameter, state in zip(self.parameters, states, strict=True):
            state["step"] = th.as_tensor(state.get("step", 0), dtype=th.float32, device=device)
            for moment in ("exp_avg", "exp_avg_sq"):
                state[moment] = state.get(moment, th.zeros_like(parameter)).contiguous()
        self._weights = [parameter.detach() for parameter in self.parameters]
        self._means = [state["exp_avg"] for state in states]
        self._squares = [state["exp_avg_sq"] for state in states]
        self._steps = [state["step"] for state in states]
        self._is_small = sum(weights.numel() for weights in self._weights) <= _SMALL_NETWORK
        self._rate = th.zeros((), device=device)  # a captured graph would keep a Python float for ever
        self.changed_tensors = [*self._weights, *self._means, *self._squares, *self._steps]

    @staticmethod
    def suits(optimizer: th.optim.Optimizer) -> bool:
        if type(optimizer) not in (th.optim.Adam, th.optim.AdamW) or len(optimizer.param_groups) > 1:
            return False
        group = optimizer.param_groups[0]
        plain = all(p.is_contiguous() and p.device.type in ("cpu", "cuda") for p in group["params"])
        return plain and not group["amsgrad"]

    def read_learning_rate(self) -> None:
        self._rate.fill_(self.optimizer.param_groups[0]["lr"])

    def __call__(self, loss: th.Tensor) -> None:
        for parameter in self.parameters:
            parameter.grad = None  # so that the new gradients reuse this memory while it is in the cache
        gradients = [g.contiguous() for g in th.autograd.grad(loss, self.parameters, materialize_grads=True)]
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            parameter.grad = gradient
        excess = None
        if self.max_grad_norm is not None:
            excess = self._norm(gradients).div_(self.max_grad_norm).clamp_(min=1)
        group = self.optimizer.param_groups[0]
        maxima: list[th.Tensor] = []  # only amsgrad has them
        tensors = self._weights, gradients, self._means, self._squares, maxima, self._steps
        options = {key: group[key] for key in ("eps", "weight_decay", "amsgrad", "maximize")}
        options |= {"lr": self._rate, "beta1": group["betas"][0], "beta2": group["betas"][1], "grad_scale": excess}
        if CALLS_KERNEL:
            th._foreach_add_(self._steps, 1)
            (th._fused_adamw_ if group["decoupled_weight_decay"] else th._fused_adam_)(*tensors, **options)
        else:
            adam(*tensors, fused=True, decoupled_weight_decay=group["decoupled_weight_decay"], **options)

    def _norm(self, gradients: list[th.Tensor]) -> th.Tensor:
        if self._is_small:
            return th.linalg.vector_norm(th.cat([gradient.view(-1) for gradient in gradients]))
        return th.nn.utils.get_total_norm(gradients, foreach=True)
