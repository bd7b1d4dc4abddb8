"""The table of operations in docs/language.md. `python -m showgrad.derive.reading.reference` prints it."""

from showgrad.derive.reading.registry import MODULES, OPERATIONS

_TITLES = {
    "sg": "`sg.*`, and bare in a formula",
    "ndarray": "methods of NumPy arrays",
    "Tensor": "methods of tensors",
    "builtins": "Python's own",
}


def table() -> str:
    rows = ["| Spelling | Operations |", "|---|---|"]
    for space in (*MODULES, "ndarray", "Tensor"):
        names = sorted(name for where, name in OPERATIONS if where == space)
        rows.append(f"| {_TITLES.get(space) or f'`{MODULES[space]}`'} | {', '.join(names)} |")
    return "\n".join(rows)


if __name__ == "__main__":
    print(table())
