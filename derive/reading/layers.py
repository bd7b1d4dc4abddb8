"""The layers of `torch.nn.functional`."""

from collections.abc import Callable

import sympy

from showgrad.derive import build, indexing, sizes, sliding
from showgrad.derive.errors import ModelError, ShapeError
from showgrad.derive.nodes import Node, Sliding
from showgrad.derive.reading import subscripts
from showgrad.derive.reading.members import matrix_transpose
from showgrad.derive.reading.products import matmul
from showgrad.derive.reading.registry import spelled
from showgrad.derive.reading.values import (
    Value,
    as_shape,
    as_size,
    elementwise,
    hinted,
    integer,
    known,
    named_axes,
    operand,
    per_channel,
    require,
    tensor,
    truth,
)
from showgrad.derive.scalars import Equal, Greater, Where, detach
from showgrad.derive.sizes import ONE, ZERO, Shape, Size

EPSILON = sympy.Rational(1, 10**5)


@spelled("linear", "F")
def linear(x: Value, /, weight: Value, bias: Value = None) -> Node:
    weight = tensor(weight)
    product = matmul(x, matrix_transpose(weight) if weight.ndim == 2 else weight)
    return product if bias is None else build.add(product, tensor(bias))


@spelled("embedding", "F")
def embedding(index: Value, /, weight: Value, padding_idx: Value = None) -> Node:
    index, weight = tensor(index), named_axes(tensor(weight))
    require(weight.ndim == 2, "an embedding's weight is a matrix")
    rows = subscripts.take(weight, index, 0)
    if padding_idx is None:
        return rows
    padding = integer(padding_idx) + (weight.shape[0] if integer(padding_idx) < 0 else 0)
    column = indexing.expand_dims(index, [index.ndim])
    return build.apply(lambda row, i: Where(Equal(i, padding), detach(row), row), rows, column)


@spelled("dropout", "F")
def dropout(x: Value, /, p: Value = sympy.S.Half, training: Value = True) -> Node:
    require(
        not truth(training) or known(p) == 0, 'a model is not random: pass the mask as an input, "...: mask"'
    )
    return tensor(x)


@spelled("pad", "F")
def pad(x: Value, /, pad: Value, mode: Value = "constant", value: Value = None) -> Node:
    amounts = as_shape(pad)
    require(mode == "constant", 'only mode="constant" is supported')
    require(amounts and len(amounts) % 2 == 0, "pad takes two amounts for each axis")
    require(not any(each.is_negative for each in amounts), "to crop, take a slice")
    padded = named_axes(tensor(x), len(amounts) // 2)
    for back, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True), 1):
        padded = indexing.pad(padded, padded.ndim - back, before, after, known(value or 0))
    return padded


@spelled("pad", "np")
def numpy_pad(x: Value, /, pad_width: Value, mode: Value = "constant", *, constant_values: Value = 0) -> Node:
    amounts, count = as_shape(pad_width), named_axes(tensor(x)).ndim
    require(
        len(amounts) in (1, 2, 2 * count), "pad_width takes one amount, one pair, or a pair for each axis"
    )
    require(
        len(amounts) != 2 or not isinstance(pad_width[0], tuple) or len(pad_width) == 1, "write pairs in full"
    )
    amounts *= 2 * count // len(amounts)
    return pad(
        x, [amounts[2 * axis : 2 * axis + 2] for axis in reversed(range(count))], mode, constant_values
    )


def _each_axis(value: Value, count: int, what: str, least: int = 1) -> Shape:
    amounts = as_shape(value)
    require(len(amounts) in (1, count), f"{what} takes one number or {count}")
    require(not any((each - least).is_negative for each in amounts), f"{what} must be at least {least}")
    return amounts * (count // len(amounts))


def _batched(x: Value, count: int) -> tuple[Node, bool]:
    x = named_axes(tensor(x))
    if x.ndim not in (count + 1, count + 2):
        raise ShapeError(f"the input needs axes for the batch, the channels and {count} more")
    return (x, True) if x.ndim == count + 2 else (indexing.expand_dims(x, [0]), False)


def _sliding(weight: Node, stride: Value, padding: Value, dilation: Value) -> Sliding:
    kernel, count = weight.shape[2:], weight.ndim - 2
    stride, dilation = _each_axis(stride, count, "stride"), _each_axis(dilation, count, "dilation")
    if padding == "same":
        require(set(stride) == {1}, 'padding="same" needs a stride of 1')
        spans = [sizes.size(gap * (size - 1)) for gap, size in zip(dilation, kernel, strict=True)]
        pads = tuple((sympy.floor(each / 2), each - sympy.floor(each / 2)) for each in spans)
    else:
        amounts = _each_axis(0 if padding == "valid" else padding, count, "padding", 0)
        pads = tuple((each, each) for each in amounts)
    return Sliding(kernel, stride, pads, dilation)


def _convolution(count: int) -> None:
    def convolved(
        slide: Callable[[Node, Node, Size], Node], x: Value, weight: Value, bias: Value, groups: Value
    ) -> Node:
        (x, batched), weight = _batched(x, count), named_axes(tensor(weight))
        if weight.ndim != count + 2:
            raise ShapeError(f"the weight needs axes for output channels, input channels and {count} more")
        require(not as_size(groups).is_nonpositive, "groups must be at least 1")
        y = slide(x, weight, as_size(groups))
        if bias is not None:
            y = build.add(y, per_channel(bias, y))
        return y if batched else indexing.reshape(y, y.shape[1:])

    @spelled(f"conv{count}d", "sg F")
    def convolution(
        x: Value,
        /,
        weight: Value,
        bias: Value = None,
        stride: Value = 1,
        padding: Value = 0,
        dilation: Value = 1,
        groups: Value = 1,
    ) -> Node:
        def slide(x: Node, weight: Node, groups: Size) -> Node:
            return sliding.convolution(x, weight, _sliding(weight, stride, padding, dilation), groups)

        return convolved(slide, x, weight, bias, groups)

    @spelled(f"conv_transpose{count}d", "F")
    def transposed(
        x: Value,
        /,
        weight: Value,
        bias: Value = None,
        stride: Value = 1,
        padding: Value = 0,
        output_padding: Value = 0,
        groups: Value = 1,
        dilation: Value = 1,
    ) -> Node:
        def slide(x: Node, weight: Node, groups: Size) -> Node:
            how = _sliding(weight, stride, as_shape(padding), dilation)
            extra = _each_axis(output_padding, count, "output_padding", 0)
            fits = all((step - more).is_positive for step, more in zip(how.stride, extra, strict=True))
            require(fits, "output_padding must be less than the stride")
            return sliding.transposed_convolution(x, weight, how, groups, extra)

        return convolved(slide, x, weight, bias, groups)


def _pooling(count: int) -> None:
    def pooled(
        largest: bool, x: Value, kernel: Value, stride: Value, padding: Value, dilation: Value
    ) -> Node:
        x, kernel = named_axes(tensor(x), count), _each_axis(kernel, count, "kernel_size")
        stride = kernel if stride in (None, (), []) else _each_axis(stride, count, "stride")
        padding = _each_axis(padding, count, "padding", 0)
        fits = not any((size - 2 * each).is_negative for size, each in zip(kernel, padding, strict=True))
        require(fits, "padding must be at most half the window")
        how = Sliding(
            kernel, stride, tuple((each, each) for each in padding), _each_axis(dilation, count, "dilation")
        )
        return sliding.pool("max" if largest else "mean", x, how)

    @spelled(f"max_pool{count}d", "sg F")
    def max_pool(
        x: Value,
        /,
        kernel_size: Value,
        stride: Value = None,
        padding: Value = 0,
        dilation: Value = 1,
        ceil_mode: Value = False,
    ) -> Node:
        require(not truth(ceil_mode), "ceil_mode=True is not supported")
        return pooled(True, x, kernel_size, stride, padding, dilation)

    @spelled(f"avg_pool{count}d", "sg F")
    def avg_pool(
        x: Value,
        /,
        kernel_size: Value,
        stride: Value = None,
        padding: Value = 0,
        ceil_mode: Value = False,
        count_include_pad: Value = True,
    ) -> Node:
        require(not truth(ceil_mode), "ceil_mode=True is not supported")
        means = pooled(False, x, kernel_size, stride, padding, 1)
        if truth(count_include_pad) or not any(as_shape(padding)):
            return means
        return build.divide(
            means, pooled(False, build.full(x.shape[-count:], ONE), kernel_size, stride, padding, 1)
        )

    @spelled(f"adaptive_avg_pool{count}d", "F")
    def adaptive_avg_pool(x: Value, /, output_size: Value) -> Node:
        require(set(as_shape(output_size)) == {1}, "only an output size of 1 is supported; use avg_pool")
        x = named_axes(tensor(x), count)
        return build.reduce("mean", x, range(x.ndim - count, x.ndim), keepdims=True)


for _count in (1, 2):
    _convolution(_count)
    _pooling(_count)


def _standardised(x: Node, axes: list[int], eps: Value) -> Node:
    mean = hinted("mu", build.reduce("mean", x, axes, keepdims=True))
    variance = build.reduce("var", x, axes, keepdims=True)
    deviation = hinted("sigma", build.apply(lambda v, e: sympy.sqrt(v + e), variance, operand(eps)))
    return hinted("x_hat", build.divide(build.subtract(x, mean), deviation))


def _affine(x: Node, weight: Value, bias: Value) -> Node:
    result = build.add(
        build.multiply(1 if weight is None else tensor(weight), x), 0 if bias is None else tensor(bias)
    )
    if result.shape != x.shape:
        raise ShapeError("the weight and bias must fit the input")
    return result


def _last_axes(x: Node, normalized_shape: Value) -> list[int]:
    shape = as_shape(normalized_shape)
    if not shape or named_axes(x, len(shape)).shape[-len(shape) :] != shape:
        raise ShapeError(f"the last axes are not {sizes.shape_text(shape)}")
    return list(range(x.ndim - len(shape), x.ndim))


@spelled("layer_norm", "sg F")
def layer_norm(
    x: Value, /, normalized_shape: Value, weight: Value = None, bias: Value = None, eps: Value = EPSILON
) -> Node:
    return _affine(_standardised(tensor(x), _last_axes(tensor(x), normalized_shape), eps), weight, bias)


@spelled("rms_norm", "sg F")
def rms_norm(x: Value, /, normalized_shape: Value, weight: Value = None, eps: Value = None) -> Node:
    require(
        eps is not None, "give rms_norm an eps: its default depends on the dtype, and a model has one formula"
    )
    x = tensor(x)
    power = build.reduce("mean", build.multiply(x, x), _last_axes(x, normalized_shape), keepdims=True)
    root = hinted("r", build.apply(lambda v, e: sympy.sqrt(v + e), power, operand(eps)))
    return _affine(hinted("x_hat", build.divide(x, root)), weight, None)


def _channel_affine(x: Node, weight: Value, bias: Value) -> Node:
    return _affine(x, *(None if each is None else per_channel(each, x) for each in (weight, bias)))


@spelled("batch_norm", "F")
def batch_norm(
    x: Value,
    /,
    running_mean: Value,
    running_var: Value,
    weight: Value = None,
    bias: Value = None,
    training: Value = False,
    momentum: Value = None,
    eps: Value = EPSILON,
) -> Node:
    x = named_axes(named_axes(tensor(x)), 2)
    if truth(training):
        require(
            running_mean is None and running_var is None,
            "a model cannot update running statistics: pass None",
        )
        return _channel_affine(_standardised(x, [0, *range(2, x.ndim)], eps), weight, bias)
    mean, variance = per_channel(running_mean, x), per_channel(running_var, x)
    standard = elementwise(lambda u, m, v, e: (u - m) / sympy.sqrt(v + e), x, mean, variance, eps)
    return _channel_affine(hinted("x_hat", standard), weight, bias)


@spelled("group_norm", "F")
def group_norm(
    x: Value, /, num_groups: Value, weight: Value = None, bias: Value = None, eps: Value = EPSILON
) -> Node:
    x, groups = named_axes(named_axes(tensor(x)), 2), as_size(num_groups)
    require(not groups.is_nonpositive, "num_groups must be at least 1")
    grouped = indexing.reshape(x, (x.shape[0], groups, x.shape[1] / groups, *x.shape[2:]))
    standard = _standardised(grouped, list(range(2, grouped.ndim)), eps)
    return _channel_affine(indexing.reshape(standard, x.shape), weight, bias)


@spelled("instance_norm", "F")
def instance_norm(x: Value, /, *, weight: Value = None, bias: Value = None, eps: Value = EPSILON) -> Node:
    x = named_axes(named_axes(tensor(x)), 3)
    return _channel_affine(_standardised(x, list(range(2, x.ndim)), eps), weight, bias)


@spelled("scaled_dot_product_attention", "F")
def attention(
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value = None,
    dropout_p: Value = ZERO,
    is_causal: Value = False,
    *,
    scale: Value = None,
) -> Node:
    if attn_mask is not None:
        raise ModelError("attn_mask is not supported; write softmax(scores.masked_fill(~mask, -inf)) @ value")
    require(known(dropout_p) == 0, "a model is not random: dropout_p must be 0")
    scores = matmul(query, matrix_transpose(tensor(key)))
    scores = build.multiply(
        scores, 1 / sympy.sqrt(tensor(query).shape[-1]) if scale is None else operand(scale)
    )
    if truth(is_causal):
        rows, columns = (indexing.positions(named_axes(scores, 2).shape[-2:], axis) for axis in (0, 1))
        scores = build.apply(lambda s, i, j: Where(Greater(j, i), -sympy.oo, s), scores, rows, columns)
    return matmul(hinted("P", build.softmax(hinted("S", scores), [scores.ndim - 1])), value)
