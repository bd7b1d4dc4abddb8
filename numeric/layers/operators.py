"""The operators `showgrad::forward` and `showgrad::backward`, and their rules for autograd.

The forward operator returns the model's outputs and then a ticket: an empty tensor whose storage owns the
kernel's saved values. Autograd saves the ticket, so those values live exactly as long as any saved tensor
would, also under checkpointing and `torch.compile`. The ticket only spares work. Where it has been copied,
as by an offloading hook, the backward operator runs the forward pass again from the inputs.

In a plain call on a GPU the kernel saves no copy of an input, since autograd refuses one that has changed. A
hook that copies the inputs takes that check away, and so also voids the ticket.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from showgrad.numeric.layers.passes import UnsupportedDerivative, device_of, passes_of, result_type

_LIBRARY = torch.library.Library("showgrad", "DEF")  # type: ignore[no-untyped-call]
# Replaying a CUDA graph runs no Python, and so would fill no ticket. Older releases lack that tag.
_TAGS = [
    getattr(torch.Tag, name) for name in ("pt2_compliant_tag", "cudagraph_unsafe") if hasattr(torch.Tag, name)
]
_PLAIN_TYPES = {Tensor, torch.nn.Parameter}
_is_meta = attrgetter("is_meta")


def _no_forward_mode(*_: Any, **__: Any) -> Any:
    raise UnsupportedDerivative(
        "a showgrad layer has no forward mode: use torch.func.jacrev, a kernel's jvp, or the model itself"
    )


def _ticket() -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device="cpu")


def _forward(
    key: str, wanted: Sequence[bool], inputs: Sequence[Tensor], borrows: bool = False
) -> list[Tensor]:
    if forward_ad._current_level >= 0 and torch._C._is_fwd_grad_enabled():
        _no_forward_mode()  # PyTorch would drop an operator's tangents, and say nothing.
    outputs, pullback = passes_of(key).forward(inputs, tuple(wanted), borrows)
    ticket = _ticket()
    if pullback is not None:
        borrowed = list(map(Tensor.data_ptr, inputs)) if borrows else None
        vars(ticket.untyped_storage())["pullbacks"] = {(key, *wanted): (pullback, borrowed)}
    return [*outputs, ticket]


def _backward(key: str, wanted: Sequence[bool], tensors: list[Tensor]) -> list[Tensor]:
    """The wanted gradients. `tensors` are the inputs, the gradients of the outputs, and the ticket."""
    inputs, seeds, ticket = tensors[: len(wanted)], tensors[len(wanted) : -1], tensors[-1]
    pullback, borrowed = vars(ticket.untyped_storage()).get("pullbacks", {}).get((key, *wanted), (None, None))
    if pullback is None or (borrowed and borrowed != list(map(Tensor.data_ptr, inputs))):
        pullback = passes_of(key).forward(inputs, tuple(wanted), borrows=True)[1]
    return pullback(seeds) if pullback else []


def _forward_shapes(key: str, wanted: Sequence[bool], inputs: list[Tensor]) -> list[Tensor]:
    shapes = passes_of(key).output_shapes([each.shape for each in inputs])
    dtype, device = result_type(inputs), device_of(inputs)
    return [*(torch.empty(shape, dtype=dtype, device=device) for shape in shapes), _ticket()]


def _backward_shapes(key: str, wanted: Sequence[bool], tensors: list[Tensor]) -> list[Tensor]:
    return [each.new_empty(each.shape) for each, needed in zip(tensors, wanted, strict=False) if needed]


def _defined(name: str, run: Callable[..., list[Tensor]], shapes: Callable[..., list[Tensor]]) -> Any:
    _LIBRARY.define(f"{name}(str key, bool[] wanted, Tensor[] tensors) -> Tensor[]", tags=_TAGS)  # type: ignore[no-untyped-call]
    _LIBRARY.impl(name, run, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
    torch.library.register_fake(f"showgrad::{name}", shapes, lib=_LIBRARY)
    return getattr(torch.ops.showgrad, name).default


FORWARD = _defined("forward", _forward, _forward_shapes)
BACKWARD = _defined("backward", _backward, _backward_shapes)


def _is_in_torch_func() -> bool:
    return torch._C._are_functorch_transforms_active()


# What `torch.compiler.assume_constant_result` does, without loading the compiler. Torch 2.4 needs it.
vars(_is_in_torch_func)["_dynamo_marked_constant"] = True


def _is_transformed() -> bool:
    return _is_in_torch_func() or forward_ad._current_level >= 0


def _is_plain(tensors: Sequence[Tensor]) -> bool:
    """Whether the tensors hold data, and nothing traces or transforms the call. It then needs no dispatch."""
    return not (
        torch.compiler.is_compiling()
        or _is_transformed()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
        or not _PLAIN_TYPES.issuperset(map(type, tensors))
        or any(map(_is_meta, tensors))
    )


def _spread(found: Iterable[Tensor], wanted: Sequence[bool]) -> list[Tensor | None]:
    """The wanted gradients in their places, and None in the others."""
    rest = iter(found)
    return [next(rest) if needed else None for needed in wanted]


def _save(ctx: Any, key: str, wanted: Sequence[bool], tensors: Sequence[Tensor]) -> None:
    """Saving the inputs is also what makes autograd notice that one was changed in place."""
    ctx.key, ctx.wanted = key, wanted
    ctx.save_for_backward(*tensors)


def _first(ctx: Any, wanted: Sequence[bool], seeds: Sequence[Tensor]) -> list[Tensor | None]:
    """The gradients of the forward operator's tensors."""
    *inputs, ticket = ctx.saved_tensors
    tensors = [*inputs, *seeds, ticket]
    if not torch.is_grad_enabled() and _is_plain(tensors):
        return _spread(_backward(ctx.key, wanted, tensors), wanted)
    return _spread(_Backward.apply(ctx.key, tuple(wanted), *tensors), wanted)  # type: ignore[no-untyped-call]


def _second(ctx: Any, wanted: Sequence[bool], tangents: Sequence[Tensor]) -> list[Tensor | None]:
    """The gradients of the backward operator's tensors: Hessian-vector products, then output tangents."""
    passes, saved, count = passes_of(ctx.key), ctx.saved_tensors, len(ctx.wanted)
    of_inputs, of_seeds, found = wanted[:count], wanted[count:-1], list[Tensor]()
    if any(of_inputs):
        found += call(passes.hvp(ctx.wanted, of_inputs), [*saved, *tangents])
    if any(of_seeds):
        found += compress(call(passes.jvp(ctx.wanted), [*saved[:count], *tangents]), of_seeds)
    return _spread(found, wanted)


torch.library.register_autograd(
    FORWARD,
    lambda ctx, seeds: (None, None, _first(ctx, ctx.needs_input_grad[2], seeds[:-1])),
    setup_context=lambda ctx, inputs, output: _save(ctx, inputs[0], inputs[1], [*inputs[2], output[-1]]),
    lib=_LIBRARY,
)
torch.library.register_autograd(
    BACKWARD,
    lambda ctx, seeds: (None, None, _second(ctx, ctx.needs_input_grad[2], seeds)),
    setup_context=lambda ctx, inputs, output: _save(ctx, inputs[0], inputs[1], inputs[2][:-1]),
    lib=_LIBRARY,
)


def _one_by_one(apply: Callable[..., Any], info: Any, axes: Sequence[Any], *arguments: Any) -> Any:
    """The rule for `torch.vmap`."""
    columns = [
        each.unbind(axis) if isinstance(axis, int) else [each] * info.batch_size
        for each, axis in zip(arguments, axes, strict=True)
    ]
    calls = [apply(*row) for row in zip(*columns, strict=True)]
    return tuple(map(torch.stack, zip(*calls, strict=True))), (0,) * len(calls[0])


class _Forward(torch.autograd.Function):
    """The forward operator with the rules that `torch.func` asks for."""

    @staticmethod
    def forward(*arguments: Any) -> tuple[Tensor, ...]:
        return tuple(FORWARD(*arguments[:2], arguments[2:]))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        _save(ctx, inputs[0], inputs[1], [*inputs[2:], output[-1]])

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor) -> tuple[Tensor | None, ...]:
        return (None, None, *_first(ctx, ctx.needs_input_grad[2:], seeds[:-1]))

    @staticmethod
    def vmap(info: Any, in_dims: Any, *arguments: Any) -> Any:
        return _one_by_one(_Forward.apply, info, in_dims, *arguments)

    jvp = staticmethod(_no_forward_mode)


class _Backward(torch.autograd.Function):
    @staticmethod
    def forward(*arguments: Any) -> tuple[Tensor, ...]:
        return tuple(BACKWARD(*arguments[:2], arguments[2:]))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        _save(ctx, inputs[0], inputs[1], inputs[2:-1])

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor) -> tuple[Tensor | None, ...]:
        return (None, None, *_second(ctx, ctx.needs_input_grad[2:], seeds))

    @staticmethod
    def vmap(info: Any, in_dims: Any, *arguments: Any) -> Any:
        return _one_by_one(_Backward.apply, info, in_dims, *arguments)

    jvp = staticmethod(_no_forward_mode)


class _Direct(torch.autograd.Function):
    """The same for plain calls. Python's way through the dispatcher takes longer than a small kernel."""

    @staticmethod
    def forward(ctx: Any, key: str, wanted: list[bool], *inputs: Tensor) -> tuple[Tensor, ...]:
        *outputs, ticket = _forward(key, wanted, inputs, borrows=not inputs[0].is_cpu)
        _save(ctx, key, wanted, [*inputs, ticket])
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor) -> tuple[Tensor | None, ...]:
        return (None, None, *_first(ctx, ctx.wanted, seeds))


def call(key: str, inputs: list[Tensor]) -> Sequence[Tensor]:
    """A registered model's outputs, recorded by autograd."""
    recording = torch.is_grad_enabled()
    wanted = [recording and each.requires_grad for each in inputs]
    results: Sequence[Tensor]
    if torch.compiler.is_compiling():
        if _is_transformed():  # The operator has no rules for torch.func, and the compiler cannot trace ours.
            return torch.compiler.disable(call)(key, inputs)  # type: ignore[no-any-return, no-untyped-call]
        results = FORWARD(key, wanted, inputs)
    elif not _is_plain(inputs):
        results = _Forward.apply(key, wanted, *inputs)  # type: ignore[no-untyped-call]
    elif any(wanted):
        return _Direct.apply(key, wanted, *inputs)  # type: ignore[no-any-return, no-untyped-call]
    else:
        results = _forward(key, wanted, inputs)
    return results[:-1]
