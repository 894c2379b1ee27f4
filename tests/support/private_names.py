"""An import-linter contract: a package uses no private module, name or attribute of another."""

import ast
from pathlib import Path

from importlinter import Contract, ContractCheck, output

# Public in the standard library, in spite of the underscore.
_DOCUMENTED = {"_replace", "_asdict", "_make", "_fields", "_exit"}


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def trespasses(root):
    trees = {
        package.name: {path: ast.parse(path.read_bytes()) for path in package.rglob("*.py")}
        for package in Path(root).glob("minos_*/")
    }
    for package, modules in trees.items():
        nodes = [(path, node) for path, tree in modules.items() for node in ast.walk(tree)]
        own = _DOCUMENTED | {name for _, node in nodes for name in _defined_by(node)}
        for path, node in nodes:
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
