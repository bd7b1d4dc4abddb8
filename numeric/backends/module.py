"""A plan as a standalone Python module with `forward` and `vjp`."""

import ast
import inspect
import re
import textwrap
from collections.abc import Callable
from functools import cache
from types import ModuleType

from showgrad.derive.derivation import Derivation
from showgrad.derive.sizes import LEADING, Shape, shape_text
from showgrad.numeric.backends import numpy_helpers
from showgrad.numeric.backends.operations import Operations
from showgrad.numeric.backends.printing import Names, size_code, tuple_text, wrapped
from showgrad.numeric.backends.statements import Statements
from showgrad.numeric.plan.plan import Plan, plan
from showgrad.numeric.plan.values import Value

WIDTH = 100
_RESERVED = ("np", "torch", "t", "_", "dtype", "like", "leading", "pullback", "forward", "vjp")
_BUILTINS = ("range", "reversed", "slice", "min", "max")


@cache
def _definitions(helpers: ModuleType) -> dict[str, str]:
    source = inspect.getsource(helpers)
    lines, found = source.splitlines(), {}
    for each in ast.parse(source).body:
        if isinstance(each, ast.FunctionDef | ast.Assign):
            name = each.name if isinstance(each, ast.FunctionDef) else ast.unparse(each.targets[0])
            found[name] = "\n".join(lines[each.lineno - 1 : each.end_lineno])
    return found


def _words(code: str) -> set[str]:
    return {each.id for each in ast.walk(ast.parse(code)) if isinstance(each, ast.Name)}


def docstring(*paragraphs: str) -> list[str]:
    """The lines of a docstring in which any text stays text."""
    text = "\n\n".join(filter(None, paragraphs)).replace("\\", "\\\\").replace('"', '\\"')
    text = "".join(each if each.isprintable() or each == "\n" else " " for each in text)
    lines = [part for line in text.split("\n") for part in textwrap.wrap(line, WIDTH - 8) or [""]]
    return [f'"""{lines[0]}"""'] if len(lines) == 1 else [f'"""{lines[0]}', *lines[1:], '"""']


def listed(head: str, items: list[str], tail: str) -> list[str]:
    """`head`, the items and `tail` on one line if they fit, else filled into several."""
    text = ", ".join(items)
    if len(head + text + tail) <= WIDTH - 8:
        return [head + text + tail]
    glued = " ".join(f"{item.replace(' ', chr(160))}," for item in items)
    filled = textwrap.wrap(glued, WIDTH - 12, break_long_words=False, break_on_hyphens=False)
    return [head, *(f"    {line.replace(chr(160), ' ')}" for line in filled), tail]


def fitted(line: str) -> list[str]:
    """An assignment, broken inside brackets if it is too long."""
    code, _, comment = line.partition("  # ")
    target, equals, value = code.rpartition(" = ")
    if len(line) <= WIDTH or not equals or '"""' in line:
        return [line]
    indent = " " * (len(line) - len(line.lstrip()))
    glued = re.sub(r" ([-+*/@&|]|//) ", lambda found: f" {found[1]}{chr(160)}", value)
    filled = textwrap.wrap(glued, WIDTH - len(indent) - 4, break_long_words=False, break_on_hyphens=False)
    body = [f"{indent}    {each.replace(chr(160), ' ')}" for each in filled]
    return [f"{target} = (" + (f"  # {comment}" if comment else ""), *body, f"{indent})"]


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" if line else "" for line in lines]


class Module:
    """Prints the module for NumPy. Other array libraries override what they spell differently."""

    library = "NumPy"
    imports = "import numpy as np"
    helpers: ModuleType = numpy_helpers
    dialect = Operations
    packs_gates = True
    statements: Callable[..., Statements] = Statements
    decorators: tuple[str, ...] = ('@np.errstate(all="ignore")',)
    """A branch that is not selected may overflow, and must not warn."""

    def __init__(self, derivation: Derivation) -> None:
        self.derivation, self.model = derivation, derivation.model
        self.reserved = {*_RESERVED, *_BUILTINS, *_definitions(self.helpers)}

    def copy(self, code: str) -> str:
        return f"np.array({code})"

    def scalar(self, code: str) -> str:
        """A copy of a number. Before version 2, NumPy widens single precision in arithmetic on scalars."""
        return f"np.array({code}, dtype)"

    def conversions(self, reals: list[str], indices: list[str]) -> list[str]:
        """Statements that make arrays of the inputs."""
        lines = [f"{name} = np.asarray({name})" for name in indices]
        names = ", ".join(reals)
        if len(names) > WIDTH // 2 - 10:
            block = [f"    {line}" for line in textwrap.wrap(names, WIDTH - 8)]
            return ["(", *block, ") = floats(", *block, ")", *lines]
        return [f"{tuple_text(reals) if len(reals) == 1 else names} = floats({names})"] * bool(reals) + lines

    def placement(self, reals: list[str], indices: list[str]) -> list[str]:
        """Statements that say which kind of array to make."""
        return [f"dtype = {reals[0]}.dtype" if reals else "dtype = np.dtype(float)"]

    def seed(self, name: str) -> list[str]:
        return [f"{name} = np.asarray({name}, dtype)"]

    def source(self) -> str:
        functions = [*self._function(gradients=False), *self._function(gradients=True)]
        code = "\n\n\n".join("\n".join(part for line in each for part in fitted(line)) for each in functions)
        definitions, used = _definitions(self.helpers), _words(code)
        while (
            more := {word for name in used & definitions.keys() for word in _words(definitions[name])} - used
        ):
            used |= more
        helpers = [text for name, text in definitions.items() if name in used]
        ambiguous = "# ruff: noqa: E741, RUF100\n" if used & {"l", "I", "O"} else ""
        head = f"{ambiguous}{chr(10).join(self._docstring())}\n\n{self.imports}"
        return "\n\n\n".join([head, code, *helpers]) + "\n"

    def _docstring(self) -> list[str]:
        model = self.model
        inputs = [f"{name}: {shape_text(spec.shape)}" for name, spec in model.specs.items()]
        outputs = [shape_text(each.shape) for each in self.derivation.forward.outputs]
        return docstring(
            f"{model.name} and its gradients in {self.library}, generated by showgrad.",
            model.doc.partition("\n\n")[0],
            "\n    ".join(["Inputs:", *inputs]),
            "\n    ".join(["Results:" if model.returns_tuple else "Result:", *outputs]),
            "Numbers in comments are those of the equations in the derivation.",
        )

    def _function(self, gradients: bool) -> list[list[str]]:
        """The function; and before it, if the inputs' names would hide others, one that passes them on."""
        public, given = "vjp" if gradients else "forward", list(self.model.specs)
        names = Names([*self.reserved, *given, "forward_pass", "vjp_pass"])
        parameters = [names.new(f"{name}_") if name in self.reserved else name for name in given]
        summary = (
            "The result, and a function from its gradient to those of the inputs."
            if gradients
            else "The result."
        )
        body = self._body(plan(self.derivation, gradients, self.packs_gates), names, parameters)
        if parameters == given:
            return [
                [
                    *self.decorators,
                    *listed(f"def {public}(", given, "):"),
                    *_indented(docstring(summary) + body),
                ]
            ]
        passing = [*docstring(summary), *listed(f"return {public}_pass(", given, ")")]
        return [
            [*listed(f"def {public}(", given, "):"), *_indented(passing)],
            [*self.decorators, *listed(f"def {public}_pass(", parameters, "):"), *_indented(body)],
        ]

    def _body(self, plan: Plan, names: Names, parameters: list[str]) -> list[str]:
        sizes = {
            name: names.new("N" if name == LEADING.name else name) for name in self.model.signature.size_names
        }
        inputs = dict(zip(plan.inputs, parameters, strict=True))
        seeds = {seed: names.new(seed.name) for seed in plan.seeds}
        statements = self.statements(
            plan, self.dialect, names, inputs | seeds, sizes, self.derivation.numbers
        )
        saved = statements.read_by_backward() if plan.seeds else set()
        lines = [f"{name} = {self.copy(name)}" for value, name in inputs.items() if value in saved]
        if lines:
            lines.insert(0, "# The pullback keeps its own copy of what it reads.")
        lines += statements.lines(backward=False)
        outputs = self._results(statements, plan.outputs, saved)
        result = tuple_text(outputs) if self.model.returns_tuple else outputs[0]
        if plan.seeds:
            lines += ["", *self._pullback(statements, seeds, names), ""]
        returned = f"return {result}{', pullback' if plan.seeds else ''}"
        if len(returned) > WIDTH - 4:
            name = names.new("result")
            lines.append(f"{name} = {result}")
            returned = returned.replace(result, name)
        lines.append(returned)
        return self._prelude(inputs, sizes, lines) + lines

    def _prelude(self, inputs: dict[Value, str], sizes: dict[str, str], body: list[str]) -> list[str]:
        reals = [name for value, name in inputs.items() if not value.is_index]
        indices = [name for value, name in inputs.items() if value.is_index]
        by_name = {value.name: name for value, name in inputs.items()}
        flattened = {name: value.shape for value, name in inputs.items() if value.shape[:1] == (LEADING,)}
        optional = []
        for name, shape in list(flattened.items())[:1]:
            optional.append(f"leading = {name}.shape" + (f"[:{1 - len(shape)}]" if len(shape) > 1 else ""))
        for name, shape in flattened.items():
            optional.append(f"{name} = {name}.reshape({self._flat(name, shape)})")
        optional += [f"{sizes[LEADING.name]} = {name}.shape[0]" for name in list(flattened)[:1]]
        for symbol, name, axis, formula in self.model.signature.solutions:
            length = f"{by_name[name]}.shape[{axis + len(self.model.specs[name].shape)}]"
            optional.append(f"{sizes[symbol]} = {size_code(formula, {**sizes, 'axis length': length})}")
        used, kept = _words("\n".join(["def f():", *_indented(body)])), list[str]()
        for line in reversed(self.placement(reals, indices) + optional):
            if line.partition(" = ")[0] in used:
                kept.insert(0, line)
                used |= _words(line)
        return self.conversions(reals, indices) + kept

    @staticmethod
    def _flat(name: str, shape: Shape) -> str:
        return "-1" if len(shape) == 1 else f"-1, *{name}.shape[{1 - len(shape)}:]"

    def _results(self, statements: Statements, values: list[Value], kept: set[Value]) -> list[str]:
        """Code for arrays that share memory with nothing else, in the shapes that the user sees."""
        results, kept = [], set(kept)
        for value in values:
            code, owner = statements.whole(value), statements.owner(value)
            if not value.shape and not value.is_index:
                code = self.scalar(code)
            elif owner is None or owner in kept:
                code = self.copy(code)
            kept.update([owner] if owner else [])
            if value.shape[:1] == (LEADING,):
                rest = [statements.all_steps.size(each) for each in value.shape[1:]]
                code = f"{wrapped(code)}.reshape({tuple_text(['*leading', *rest]) if rest else 'leading'})"
            results.append(code)
        return results

    def _pullback(self, statements: Statements, seeds: dict[Value, str], names: Names) -> list[str]:
        plan = statements.plan
        argument = names.new("dout") if self.model.returns_tuple else next(iter(seeds.values()))
        lines = [f"{tuple_text(seeds.values())} = {argument}"] if self.model.returns_tuple else []
        for seed, name in seeds.items():
            if seed in plan.readers:
                lines += self.seed(name)
                if seed.shape[:1] == (LEADING,):
                    lines.append(f"{name} = {name}.reshape({self._flat(name, seed.shape)})")
        lines += statements.lines(backward=True)
        forward = {value for value in plan.values if not value.backward}
        results = self._results(statements, list(plan.gradients.values()), forward)
        lines += listed(
            "return {", [f'"{name}": {code}' for name, code in zip(plan.gradients, results, strict=True)], "}"
        )
        return [*self.decorators, f"def pullback({argument}):", *_indented(lines)]
