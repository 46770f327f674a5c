"""Follows imports and aliases through a syntax tree, to list the Chainer names that it uses."""

import ast
import builtins
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from nnkit.compat import _names

_FUNCTIONS = ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda
_COMPREHENSIONS = ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp


@dataclass
class _Scope:
    parent: "_Scope | None" = None
    is_class: bool = False
    # The dotted name that each variable stands for, or None if it is not Chainer's.
    names: dict[str, str | None] = field(default_factory=dict)

    def child(self, is_class: bool = False) -> "_Scope":
        return _Scope(self.parent if self.is_class else self, is_class)


def used_names(tree: ast.Module) -> Iterator[tuple[int, int, str]]:
    """Yields the index of the top-level statement, the line and the dotted name of each use."""
    visitor = _Visitor()
    for index, statement in enumerate(tree.body):
        visitor.index = index
        visitor.visit(statement)
    # A function's body runs later, so it sees the names that are bound below it.
    while visitor.postponed:
        visitor.index, visitor.scope, body = visitor.postponed.pop(0)
        visitor.visit_all(body)
    yield from (use for use in visitor.uses if use[2] not in visitor.assigned)


class _Visitor(ast.NodeVisitor):
    def __init__(self) -> None:
        self.index = 0
        self.scope = _Scope()
        self.starred: list[str] = []
        self.assigned: set[str] = set()  # what the program itself adds to Chainer
        self.uses: list[tuple[int, int, str]] = []
        self.postponed: list[tuple[int, _Scope, list[ast.AST]]] = []

    def visit_all(self, nodes: Iterable[ast.AST | None]) -> None:
        for node in filter(None, nodes):
            self.visit(node)

    def use(self, node: ast.stmt | ast.expr | ast.alias, dotted: str | None) -> None:
        if dotted and dotted.partition(".")[0] in _names.ROOTS:
            self.uses.append((self.index, node.lineno, dotted))

    def meaning(self, node: ast.expr) -> str | None:
        if isinstance(node, ast.Attribute):
            owner = self.meaning(node.value)
            return owner and f"{owner}.{node.attr}"
        if not isinstance(node, ast.Name):
            return None
        scope: _Scope | None = self.scope
        while scope and node.id not in scope.names:
            scope = scope.parent
        if scope:
            return scope.names[node.id]
        for module in reversed(self.starred):
            if not hasattr(builtins, node.id) and _names.chainer_defines(module, node.id):
                return f"{module}.{node.id}"
        return None

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            self.use(alias, alias.name)
            root = alias.name.partition(".")[0]
            self.scope.names[alias.asname or root] = alias.name if alias.asname else root

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        module = "." * node.level + (node.module or "")
        for alias in node.names:
            if alias.name != "*":
                self.use(alias, f"{module}.{alias.name}")
                self.scope.names[alias.asname or alias.name] = f"{module}.{alias.name}"
                continue
            self.use(alias, module)
            if found := _names.find_module(module):
                self.starred.append(found)
                self.scope.names |= {name: f"{found}.{name}" for name in _names.public_names(found)}

    def visit_Name(self, node: ast.Name) -> None:
        if isinstance(node.ctx, ast.Load):
            self.use(node, self.meaning(node))
        else:
            self.scope.names[node.id] = None

    def visit_Attribute(self, node: ast.Attribute) -> None:
        if isinstance(node.ctx, ast.Load) and (dotted := self.meaning(node)):
            self.use(node, dotted)
            return
        if isinstance(node.ctx, ast.Store) and (dotted := self.meaning(node)):
            self.assigned.add(dotted)
        self.visit(node.value)

    def visit_Assign(self, node: ast.Assign) -> None:
        dotted = self.meaning(node.value)
        self.visit_all([node.value, *node.targets])
        for target in node.targets:
            if isinstance(target, ast.Name):
                self.scope.names[target.id] = dotted

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> None:
        # In ``except ImportError: chainer = None``, the import is what counts.
        before = {name: dotted for name, dotted in self.scope.names.items() if dotted}
        self.generic_visit(node)
        self.scope.names |= before

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        self.visit_all([*node.decorator_list, *node.bases, *node.keywords])
        outer, self.scope = self.scope, self.scope.child(is_class=True)
        self.visit_all(node.body)
        self.scope = outer
        outer.names[node.name] = None

    def generic_visit(self, node: ast.AST) -> None:
        if isinstance(node, _FUNCTIONS):
            self.visit_all([node.args, *getattr(node, "decorator_list", [])])
            scope = self.scope.child()
            scope.names = {arg.arg: None for arg in ast.walk(node.args) if isinstance(arg, ast.arg)}
            if isinstance(node, ast.Lambda):
                self.postponed.append((self.index, scope, [node.body]))
            else:
                self.postponed.append((self.index, scope, [*node.body]))
                self.scope.names[node.name] = None
        elif isinstance(node, _COMPREHENSIONS):
            outer, self.scope = self.scope, _Scope(self.scope)
            for loop in node.generators:
                self.visit_all([loop.iter, loop.target, *loop.ifs])
            self.visit_all([getattr(node, part, None) for part in ("elt", "key", "value")])
            self.scope = outer
        else:
            super().generic_visit(node)
