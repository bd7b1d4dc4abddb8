"""Small edits to a wrong claim. One that makes it right names the slip, in the user's own notation."""

import ast
from collections.abc import Callable, Iterator

from showgrad.numeric.checking.result import Diagnosis, Kind
from showgrad.numeric.checking.writing import unparse

Edit = tuple[ast.expr, Kind, str]


def _replaced(tree: ast.expr, old: ast.expr, new: ast.expr) -> str:
    def copy(part: object) -> object:
        if part is old:
            return new
        if isinstance(part, list):
            return [copy(each) for each in part]
        if isinstance(part, ast.AST):
            return type(part)(**{name: copy(value) for name, value in ast.iter_fields(part)})
        return part

    copied = copy(tree)
    assert isinstance(copied, ast.expr)
    return unparse(copied)


def _parts(tree: ast.expr) -> Iterator[ast.expr]:
    """The subexpressions that are values: neither subscripts nor the names of functions."""
    yield tree
    match tree:
        case ast.BinOp(left=left, right=right):
            children = [left, right]
        case ast.UnaryOp(operand=inner) | ast.Attribute(value=inner):
            children = [inner]
        case ast.Subscript(value=inner) if not isinstance(inner, ast.Name):
            children = [inner]
        case ast.Call(func=ast.Attribute(value=inner), args=arguments):
            children = [inner, *arguments]
        case ast.Call(args=arguments):
            children = arguments
        case _:
            children = []
    for child in children:
        yield from _parts(child)


def _moved(key: ast.expr, by: int) -> ast.expr:
    offset = by
    match key:
        case ast.BinOp(left=base, op=ast.Add() | ast.Sub() as op, right=ast.Constant(value=int(number))):
            key, offset = base, by + (number if isinstance(op, ast.Add) else -number)
        case ast.Constant(value=int(number)):
            return ast.Constant(number + by)
    return (
        ast.BinOp(key, ast.Add() if offset > 0 else ast.Sub(), ast.Constant(abs(offset))) if offset else key
    )


def _transposes(part: ast.expr) -> Iterator[Edit]:
    text = ast.unparse(part)
    match part:
        case ast.Attribute(value=inner, attr="T" | "mT"):
            yield inner, "transpose", f"{ast.unparse(inner)} should not be transposed"
        case ast.Name() | ast.Subscript() | ast.BinOp():
            yield ast.Attribute(part, "T"), "transpose", f"{text} needs a transpose"


def _structural(part: ast.expr, timed: bool) -> Iterator[Edit]:
    text = ast.unparse(part)
    match part:
        case ast.Subscript(value=name, slice=key) if timed and not isinstance(key, ast.Tuple | ast.Slice):
            if isinstance(key, ast.Constant | ast.Name) and ast.unparse(key) in ("1", "T"):
                end = ast.Subscript(name, ast.Name("T" if isinstance(key, ast.Constant) else "1"))
                yield end, "off by one", f"{text} is used where {ast.unparse(end)} belongs"
            for by in (-1, 1):
                new = ast.Subscript(name, _moved(key, by))
                yield new, "off by one", f"{text} is used where {ast.unparse(new)} belongs"
        case ast.BinOp(left=left, op=ast.MatMult(), right=right):
            yield (
                ast.BinOp(right, ast.MatMult(), left),
                "transpose",
                f"the factors of {text} are in the wrong order",
            )
            yield ast.BinOp(left, ast.Mult(), right), "operator", f"{text} should be an entrywise product"
            yield (
                ast.Call(ast.Name("outer"), [left, right], []),
                "operator",
                f"{text} should be an outer product",
            )
        case ast.BinOp(left=left, op=ast.Mult(), right=right):
            yield ast.BinOp(left, ast.MatMult(), right), "operator", f"{text} should be a matrix product"
            yield ast.BinOp(left, ast.Div(), right), "operator", f"{text} should be a quotient"
            for kept, extra in ((left, right), (right, left)):
                yield kept, "extra term", f"the factor {ast.unparse(extra)} does not belong"
        case ast.BinOp(left=left, op=ast.Div(), right=right):
            yield ast.BinOp(left, ast.Mult(), right), "operator", f"{text} should be a product"
            yield left, "extra term", f"the division by {ast.unparse(right)} does not belong"
        case ast.BinOp(left=left, op=ast.Add() | ast.Sub() as op, right=right):
            flipped = ast.Sub() if isinstance(op, ast.Add) else ast.Add()
            yield ast.BinOp(left, flipped, right), "sign", f"the term {ast.unparse(right)} has the wrong sign"
            yield left, "extra term", f"the term {ast.unparse(right)} does not belong"
        case ast.Call(func=function, args=arguments, keywords=keywords):
            yield from _in_call(part, function, arguments, keywords)


def _in_call(
    call: ast.expr, function: ast.expr, arguments: list[ast.expr], keywords: list[ast.keyword]
) -> Iterator[Edit]:
    name, text = getattr(function, "id", None) or getattr(function, "attr", ""), ast.unparse(call)
    if other := {"sum": "mean", "mean": "sum", "tanh": "sigmoid", "sigmoid": "tanh"}.get(name):
        renamed = (
            ast.Attribute(function.value, other) if isinstance(function, ast.Attribute) else ast.Name(other)
        )
        kind: Kind = "mean for sum" if name in ("sum", "mean") else "operator"
        yield ast.Call(renamed, arguments, keywords), kind, f"{name} is used where {other} belongs"
    if name == "outer":
        yield (
            ast.Call(function, arguments[::-1], keywords),
            "transpose",
            f"the factors of {text} are in the wrong order",
        )
    for axis in (0, 1, -1) if name in ("sum", "mean") else ():
        others = [each for each in keywords if each.arg != "axis"]
        own = arguments[: isinstance(function, ast.Name) or ast.unparse(function).startswith("np.")]
        for extra in ([], [ast.keyword("keepdims", ast.Constant(True))])[: 2 - len(others)]:
            new = ast.Call(function, own, [ast.keyword("axis", ast.Constant(axis)), *others, *extra])
            yield new, "shape", f"{text} should be {ast.unparse(new)}"


def _renamings(part: ast.expr, like: Callable[[str, bool], list[str]]) -> Iterator[Edit]:
    name = part.value if isinstance(part, ast.Subscript) else part
    for other in like(name.id, name is not part) if isinstance(name, ast.Name) else ():
        new = (
            ast.Subscript(ast.Name(other), part.slice) if isinstance(part, ast.Subscript) else ast.Name(other)
        )
        yield new, "other value", f"{ast.unparse(part)} is used where {ast.unparse(new)} belongs"
    for function in ("tanh", "sigmoid") if isinstance(name, ast.Name) else ():
        call = ast.Call(ast.Name(function), [part], [])
        yield call, "other value", f"{ast.unparse(part)} is used where {ast.unparse(call)} belongs"


def repairs(
    tree: ast.expr, timed: bool, like: Callable[[str, bool], list[str]]
) -> Iterator[tuple[str, Diagnosis]]:
    """Each edited right side, with the slip that it undoes.

    `like` gives the names that could stand for a name, given whether it has a subscript.
    """
    parts, text = list(_parts(tree)), ast.unparse(tree)
    yield ast.unparse(ast.UnaryOp(ast.USub(), tree)), Diagnosis("sign", "it has the wrong sign")
    yield (
        f"sum({text}, axis=0)",
        Diagnosis("shape", "it is not summed over the first axis, along which it is broadcast"),
    )
    makers: list[Callable[[ast.expr], Iterator[Edit]]] = [
        _transposes,
        lambda part: _structural(part, timed),
        lambda part: _renamings(part, like),
    ]
    for edits in makers:
        for part in parts:
            for new, kind, words in edits(part):
                yield _replaced(tree, part, new), Diagnosis(kind, words)
