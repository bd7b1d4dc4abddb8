"""A compiled kernel as text: its groups as they are compiled, and the order in which they run."""

from collections.abc import Iterable

from showgrad.derive.derivation import Derivation
from showgrad.derive.nodes import Shift
from showgrad.derive.sizes import size_text
from showgrad.numeric.backends.compiled import factors
from showgrad.numeric.backends.compiled.fusion import Group
from showgrad.numeric.backends.compiled.schedule import Scheduler, Sweep, Task
from showgrad.numeric.backends.module import docstring
from showgrad.numeric.backends.statements import suggested_name


def listing(derivation: Derivation, schedule: Scheduler) -> str:
    groups: list[str] = []

    def lines(items: Iterable[Task | Sweep], indent: str) -> list[str]:
        return [indent + line for item in items for line in described(item)]

    def described(item: Task | Sweep) -> list[str]:
        if isinstance(item, Sweep):
            return [
                *lines(item.shifts, ""),
                f"for each block of the {item.steps} steps, from the {'first' if item.lag == 1 else 'last'}:",
                *lines(item.before, "    "),
                "    for each step t:",
                *lines(item.body, "        "),
                *lines(item.after, "    "),
            ]
        if isinstance(item, Group):
            groups.append(item.source(f"group_{len(groups) + 1}", derivation.numbers))
            return [f"group_{len(groups)}"]
        name, operands = suggested_name(item), [suggested_name(each) or "..." for each in item.operands]
        if item.is_a(Shift):
            return [f"{name} starts as {operands[1]}"]
        if item.is_a(*factors.KINDS):
            return [f"{name} = {factors.described(item, operands)}"]
        total = ", summed over steps" if item.span != item.steps else ""
        return [
            f"{name} = {item.node.left},{item.node.right}->{item.node.out} of {' and '.join(operands)}{total}"
        ]

    order = []
    for stage in (stage for phase in schedule.phases for stage in phase):
        order.append(
            "on one thread:" if stage.rows is None else f"for each share of {size_text(stage.rows)}:"
        )
        order += lines(stage.items, "    ")
    head = docstring(
        f"{derivation.model.name} and its gradients, as showgrad compiles them.",
        "Each group is traced on vectors of the processor's width and compiled with Numba's LLVM. Loops "
        "that numba compiles once call the groups and the matrix products in this order:",
        "\n".join(order),
    )
    return "\n\n\n".join(["\n".join(head), *groups]) + "\n"
