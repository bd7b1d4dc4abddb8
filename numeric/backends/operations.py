"""One operation of a plan as an expression on whole arrays, spelled for NumPy."""

from collections.abc import Callable, Mapping

from showgrad.derive import nodes, sizes
from showgrad.derive.sizes import Shape, Size
from showgrad.numeric.backends.printing import PRODUCT, Code, ScalarPrinter, size_code, tuple_text, wrapped
from showgrad.numeric.plan.values import Value


class ArrayPrinter(ScalarPrinter):
    helpers = (*ScalarPrinter.helpers, "sigmoid_slope")


class Operations:
    """Prints operations, given the code of their operands.

    Where `whole` is set, a value inside a loop stands for all its steps, and time is its first axis.
    """

    prefix = "np."
    printer: type[ScalarPrinter] = ArrayPrinter
    permute = "transpose"
    placement = "dtype"
    """The last argument of a function that makes an array of floats."""
    index_placement = "np.int64"

    def __init__(self, size_names: Mapping[str, str], operand: Callable[[Value], str], whole: bool) -> None:
        self.size_names, self.operand, self.whole = size_names, operand, whole

    def code(self, value: Value) -> str:
        method = getattr(self, f"_{type(value.node).__name__.lower()}", None)
        if method is None:
            raise NotImplementedError(f"no back end evaluates {type(value.node).__name__}")
        printed: str = method(value)
        return printed

    def size(self, size: Size) -> Code:
        return size_code(sizes.size(size), self.size_names)

    def time(self, value: Value) -> int:
        """The number of axes before the value's own."""
        return int(self.whole and value.steps is not None)

    def extent(self, value: Value) -> Shape:
        return (value.steps, *value.shape) if self.time(value) else value.shape

    def shape(self, value: Value) -> str:
        return tuple_text(map(self.size, self.extent(value)))

    def call(self, name: str, *arguments: object) -> Code:
        return Code(f"{self.prefix}{name}({', '.join(map(str, arguments))})")

    def empty(self, value: Value) -> Code:
        return self.call(
            "empty", self.shape(value), self.index_placement if value.is_index else self.placement
        )

    def is_broadcast(self, value: Value) -> bool:
        """Whether a pointwise value's code is a view: of an operand, or of a smaller array."""
        natural = sizes.broadcast(*(each.shape for each in value.operands))
        timed = any(map(self.time, value.operands))
        return natural != value.shape or timed != self.time(value) or value.node.expr in value.terms

    def _timed(self, operand: Value, user: Value) -> str:
        """An operand, repeated at every step if its user runs over steps."""
        if not self.whole or user.span is None or operand.steps is not None:
            return self.operand(operand)
        return self.call(
            "broadcast_to", self.operand(operand), tuple_text(map(self.size, (user.span, *operand.shape)))
        )

    def _pointwise(self, value: Value) -> str:
        terms = {}
        for term, operand in zip(value.terms, value.operands, strict=True):
            missing = (len(value.shape) - len(operand.shape)) * self.time(operand)
            text = self.operand(operand)
            terms[term] = f"{wrapped(text)}[:{', None' * missing}]" if missing else text
        integers = [
            term for term, operand in zip(value.terms, value.operands, strict=True) if operand.is_index
        ]
        printer = self.printer(terms, integers, self.size_names)
        text = printer.code(value.node.expr)
        if not printer.is_array(value.node.expr):
            zero = value.node.expr == 0
            return self.call(
                "zeros" if zero else "full", self.shape(value), *[text] * (not zero), self.placement
            )
        return self.call("broadcast_to", text, self.shape(value)) if self.is_broadcast(value) else text

    def _contract(self, value: Value) -> Code:
        (a, b), node = value.operands, value.node
        left, right, out = ("t" * self.time(each) + labels for each, labels in
                            ((a, node.left), (b, node.right), (value, node.out)))  # fmt: skip
        first, second = self.operand(a), self.operand(b)
        for x, x_labels, y, y_labels in ((first, left, second, right), (second, right, first, left)):
            if (product := self._matrix_product(x, x_labels, y, y_labels, out)) is not None:
                return product
        return self._einsum(f'"{left},{right}->{out}"', first, second)

    def _matrix_product(self, x: str, left: str, y: str, right: str, out: str) -> Code | None:
        summed = [label for label in left if label not in out]
        kept = "".join(label for label in left + right if label in out)
        batch = "".join(label for label in left if label in right and label in out)
        if len(summed) == 1 and max(len(left), len(right)) - len(batch) <= 2:
            stacked = (
                left.startswith(batch) and right.startswith(batch) and len(left) == len(right) == len(out)
            )
            if kept == out or (
                stacked and out == batch + "".join(each for each in kept if each not in batch)
            ):
                turn = ".swapaxes(-1, -2)" if batch else ".T"
                x = wrapped(x) + (turn if left[-1] != summed[0] else "")
                y = wrapped(y) + (turn if right[len(batch)] != summed[0] else "")
                return Code(f"{x} @ {y}", PRODUCT)
        if summed and kept == out:
            axes = ([labels.index(label) for label in summed] for labels in (left, right))
            return self.call("tensordot", x, y, tuple_text(axes))
        return None

    def _einsum(self, labels: str, first: str, second: str) -> Code:
        return self.call("einsum", labels, first, second, "optimize=True")

    def _reduce(self, value: Value) -> Code:
        (operand,), node = value.operands, value.node
        axes = [axis + self.time(operand) for axis in node.axes]
        over_time = self.time(operand) > self.time(value)
        text = self.operand(operand)
        options = [f"axis={axes[0] if len(axes) == 1 else tuple(axes)}", *["keepdims=True"] * node.keepdims]
        if over_time:
            options[0] = f"axis={(0, *axes) if axes else 0}"
            return Code(self._sum(text, options, trailing=False) + "[0]" * node.keepdims)
        if node.op == "sum":
            of_rows = axes[0] > 0 and axes[0] + len(axes) == len(self.extent(operand))
            return self._sum(text, options, trailing=of_rows)
        if node.op not in ("max", "min", "argmax", "argmin"):
            raise NotImplementedError(f"no back end evaluates the reduction {node.op}")
        return self.call({"max": "amax", "min": "amin"}.get(node.op, node.op), text, *options)

    def _sum(self, text: str, options: list[str], trailing: bool) -> Code:
        arguments = ", ".join(options)
        return Code(f"{wrapped(text)}.sum({arguments})" if trailing else f"total({text}, {arguments})")

    def _axis(self, value: Value) -> int:
        return int(value.node.axis) + self.time(value)

    def _cumsum(self, value: Value) -> Code:
        axis, text = self._axis(value), self.operand(value.operands[0])
        if value.node.reverse:
            return self.call("flip", self._running(self.call("flip", text, (axis,)), axis), (axis,))
        return self._running(text, axis)

    def _running(self, text: str, axis: int) -> Code:
        return Code(f"cumsum({text}, {axis})")

    def _iota(self, value: Value) -> Code:
        return self.call("arange", self.size(value.shape[0]))

    def _transpose(self, value: Value) -> Code:
        time = self.time(value)
        order = (*range(time), *(axis + time for axis in value.node.order))
        text = wrapped(self.operand(value.operands[0]))
        return Code(f"{text}.T" if len(order) == 2 else f"{text}.{self.permute}{order}")

    def _reshape(self, value: Value) -> Code:
        shape = ", ".join(map(self.size, self.extent(value))) or "()"
        return Code(f"{wrapped(self.operand(value.operands[0]))}.reshape({shape})")

    def _flip(self, value: Value) -> Code:
        return self.call("flip", self.operand(value.operands[0]), (self._axis(value),))

    def _bounds(self, node: nodes.Slice | nodes.Embed, part: Value) -> list[str]:
        stop = node.start + (part.shape[node.axis] - 1) * node.step + 1
        return [self.size(node.start), self.size(stop), *[self.size(node.step)] * (node.step != 1)]

    def _slice(self, value: Value) -> Code:
        node = value.node
        bounds = [self.size(node.start)] if node.drop else self._bounds(node, value)
        colon = " : " if any(" " in each for each in bounds) else ":"
        place = colon.join(bounds) if node.drop else colon.join(bounds).removeprefix("0").strip()
        return Code(f"{wrapped(self.operand(value.operands[0]))}[{':, ' * self._axis(value)}{place}]")

    def _embed(self, value: Value) -> Code:
        (part,), node = value.operands, value.node
        place = self.size(node.start) if node.drop else f"slice({', '.join(self._bounds(node, part))})"
        arguments = [
            self.operand(part),
            self.shape(value),
            tuple_text([*["slice(None)"] * self._axis(value), place]),
        ]
        fill = [self.printer({}, (), self.size_names).code(node.fill)] if node.fill != 0 else []
        return Code(f"embed({', '.join(arguments + fill)})")

    def _join(self, value: Value) -> Code:
        parts = ", ".join(self._timed(part, value) for part in value.operands)
        return self.call("concatenate", f"[{parts}]", f"axis={self._axis(value)}")

    def _sliding(self, name: str, value: Value, *arguments: object) -> Code:
        steps = map(self.size, (value.node.stride, value.node.dilation))
        return Code(f"{name}({', '.join(map(str, (self.operand(value.operands[0]), *arguments, *steps)))})")

    def _window(self, value: Value) -> Code:
        return self._sliding("windows", value, self._axis(value), self.size(value.shape[-1]))

    def _fold(self, value: Value) -> Code:
        return self._sliding("fold", value, self.shape(value), self._axis(value))

    def _lookup(self, name: str, value: Value, batch: int, *arguments: str) -> Code:
        skip = "" if value.node.skip is None else f", skip={value.node.skip}"
        return Code(f"{name}({', '.join(arguments)}, batch={batch}{skip})")

    def _gather(self, value: Value) -> Code:
        table, index = value.operands
        if value.node.batch == 0 and not self.time(table):
            return self._lookup("gather", value, 0, self.operand(table), self.operand(index))
        operands = [self._timed(each, value) for each in value.operands]
        return self._lookup("gather", value, value.node.batch + self.time(value), *operands)

    def _scatter(self, value: Value) -> Code:
        operands = [self._timed(each, value) for each in value.operands]
        if value.span == value.steps or value.node.batch == 0:
            return self._lookup(
                "scatter", value, value.node.batch + self.time(value), *operands, self.shape(value)
            )
        shape = tuple_text(map(self.size, (value.span, *value.shape)))
        return self._sum(
            self._lookup("scatter", value, value.node.batch + 1, *operands, shape), ["axis=0"], False
        )

    def _solve(self, value: Value) -> Code:
        matrix, sides = value.operands
        missing = (len(sides.shape) - len(matrix.shape)) * self.time(matrix)
        text = f"{wrapped(self.operand(matrix))}[:{', None' * missing}]" if missing else self.operand(matrix)
        return Code(f"solve({text}, {self.operand(sides)})")

    def _determinant(self, value: Value) -> Code:
        return Code(f'determinant({self.operand(value.operands[0])}, "{value.node.kind}")')

    def _at(self, value: Value) -> str:
        text = self.operand(value.operands[0])
        return text if self.whole else Code(f"{wrapped(text)}[t]")

    def _stack(self, value: Value) -> str:
        return self.operand(value.operands[0])

    def _edge(self, value: Value) -> Code:
        return Code(f"{wrapped(self.operand(value.operands[0]))}[{-1 if value.node.last else 0}]")

    def _shift(self, value: Value) -> Code:
        return Code(f"shifted({', '.join(map(self.operand, value.operands))}, lag={value.node.lag})")
