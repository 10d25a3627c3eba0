"""What a module may do in training that no graph of its forward pass holds. It is refused."""

import re
from collections.abc import Iterable
from typing import Any

import torch

from ._native import Error

WITH_DETACH = "write it with detach, as in x + (f(x) - x).detach()"
IN_PLACE = re.compile(r"(?!requires_grad|detach)[a-z]\w*_|__setitem__|__i(add|sub|mul|truediv)__")


def refusal(what: str, remedy: str) -> Error:
    return Error(f"from_torch: {what}, which a file cannot hold; {remedy}", "unsupported")


def refuse_custom_gradients(results: Iterable[Any]) -> None:
    waiting, seen = [x.grad_fn for x in results], {None}
    while waiting:
        step = waiting.pop()
        if step in seen:
            continue
        seen.add(step)
        if isinstance(step, torch.autograd.function.BackwardCFunction):
            remedy = "turn it off" if "Checkpoint" in step.name() else WITH_DETACH
            raise refusal(f"the module has a backward pass of its own, {step.name()}", remedy)
        waiting += [earlier for earlier, _ in step.next_functions]


def refuse_unsupported_modules(module: Any) -> None:
    for name, parameter in module.named_parameters():
        if parameter._backward_hooks or parameter._post_accumulate_grad_hooks:
            raise refusal(f"'{name}' has a hook on its gradient", "remove it")
    for name, part in module.named_modules():
        if getattr(part, "track_running_stats", False) and getattr(part, "momentum", 0) is None:
            raise refusal(f"'{name}' has momentum=None", "give it a momentum")


class CheckedCalls(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Sees each of PyTorch's functions that the module calls. It also spells `.data` with detach,
    since tracing cannot follow it."""

    def __init__(self) -> None:
        super().__init__()
        self.aliases: dict[int, Any] = {}  # by id: detached from a tensor that has a gradient

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function == torch.Tensor.data.__set__:
            return self.call(torch.Tensor.copy_, (self.detach(args[0]), args[1].detach()), {})
        if function in (torch.Tensor.data.__get__, torch.Tensor.detach):
            return self.detach(args[0])
        if function is torch.Tensor.register_hook:
            raise refusal("the module calls register_hook", WITH_DETACH)
        if function in (torch.nn.functional.embedding, torch.nn.functional.embedding_bag):
            for option in ("max_norm", "scale_grad_by_freq"):
                if kwargs.get(option):
                    raise refusal(f"an embedding has {option}", "leave that out")
        return self.call(function, args, kwargs)

    def detach(self, x: Any) -> Any:
        detached = x.detach()
        if x.requires_grad:
            self.aliases[id(detached)] = detached
        return detached

    def call(self, function: Any, args: Any, kwargs: Any) -> Any:
        name = getattr(function, "__name__", "")
        if IN_PLACE.fullmatch(name) and args and torch.is_tensor(args[0]):
            is_unrecorded = args[0].requires_grad and not torch.is_grad_enabled()
            if is_unrecorded or id(args[0]) in self.aliases:
                what = f"{name} changes a tensor that has a gradient, unseen by autograd"
                raise refusal(what, WITH_DETACH)
        return function(*args, **kwargs)
