"""An import-linter contract on private names.

A package uses no private module or name of another, and a module no private attribute of another.
"""

import ast
from pathlib import Path

from importlinter import Contract, ContractCheck, output

# Public in the standard library, in spite of the underscore.
_DOCUMENTED = {"_replace", "_asdict", "_make", "_fields", "_exit"}
# Attributes of public classes that are hidden from users, but not from the rest of the core. A
# public accessor would be a promise, and a function around each would slow every call.
_SHARED_IN_THE_CORE = {
    *(
        "_names",
        "_questions",
        "_pairs",
        "_position",
        "_as_sent",
        "_memo",
    ),  # a QuestionSet's layout and caches
    *("_kind", "_options", "_wire", "_name", "_findings"),  # a Question as it was parsed
    *("_answers", "_origin", "_values"),  # a response and its probabilities, without copies
    "_snapshot",  # a request's state as JSON
    "_digest",  # of an Image
    *("_account", "_costs"),  # a Budget's total, and a Runtime's history of costs
}


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def trespasses(root):
    for path in sorted(Path(root).glob("minos_*/**/*.py")):
        package, nodes = (
            path.relative_to(root).parts[0],
            list(ast.walk(ast.parse(path.read_bytes()))),
        )
        own = _DOCUMENTED | {name for node in nodes for name in _defined_by(node)}
        own |= _SHARED_IN_THE_CORE if package == "minos_core" else set()
        for node in nodes:
            for name in _foreign(node, package, own):
                yield f"{path.relative_to(root)}:{node.lineno}: {name}"


def _defined_by(node):
    if isinstance(node, ast.ClassDef):
        for member in node.body:
            targets = getattr(member, "targets", [getattr(member, "target", member)])
            yield from (getattr(each, "id", getattr(each, "name", "")) for each in targets)
    elif isinstance(getattr(node, "ctx", None), ast.Store) and ast.unparse(node)[:5] == "self.":
        yield getattr(node, "attr", "")


def _foreign(node, package, own):
    if isinstance(node, ast.Attribute) and is_private(node.attr) and node.attr not in own:
        if ast.unparse(node.value) not in ("self", "cls", "super()"):
            yield node.attr
    elif isinstance(node, ast.Import | ast.ImportFrom):
        for alias in node.names:
            parts = f"{getattr(node, 'module', None) or ''}.{alias.name}".strip(".").split(".")
            if parts[0] != package and any(map(is_private, parts)):
                yield ".".join(parts)


class PrivateNames(Contract):
    def check(self, graph, verbose):
        found = list(trespasses(Path.cwd()))
        return ContractCheck(kept=not found, metadata={"found": found})

    def render_broken_contract(self, check):
        for line in check.metadata["found"]:
            output.print_error(line)
