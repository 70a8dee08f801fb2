"""Which of a notebook's parameters feed an analysis that reads the source data."""

import ast
from collections.abc import Iterable


def _names(node: ast.AST, context: type) -> set[str]:
    return {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, context)}


def reaching_summaries(code: str, parameters: Iterable[str]) -> set[str]:
    """The parameters from which `code` computes an argument of a call to `.summary`.

    This reads the code without running it, so it follows every branch.
    """
    origins = {name: {name} for name in parameters}
    reached: set[str] = set()
    wrappers: set[str] = set()  # the code's own functions that call `.summary`

    def behind(node: ast.AST) -> set[str]:
        own = _names(node, ast.Store) if isinstance(node, ast.expr | ast.FunctionDef) else set()
        own |= {each.arg for each in ast.walk(node) if isinstance(each, ast.arg)}
        return {each for name in _names(node, ast.Load) - own for each in origins.get(name, ())}

    def summarises(node: ast.AST) -> bool:
        called = node.func if isinstance(node, ast.Call) else None
        return getattr(called, "attr", "") == "summary" or getattr(called, "id", "") in wrappers

    def follow(node: ast.stmt, is_certain: bool) -> None:
        for part in ast.iter_child_nodes(node):
            for call in ast.walk(part) if isinstance(part, ast.expr) else ():
                if isinstance(call, ast.Call) and summarises(call):
                    reached.update(behind(call.func) if isinstance(call.func, ast.Name) else ())
                    reached.update(*map(behind, call.args))
        match node:
            case ast.FunctionDef():
                origins[node.name] = behind(node)
                wrappers.update([node.name] if any(map(summarises, ast.walk(node))) else [])
            case ast.Assign(targets=[target]) if is_certain and not _names(target, ast.Load):
                origins.update(dict.fromkeys(_names(target, ast.Store), behind(node.value)))
            case (
                ast.Assign(targets=[target], value=value)
                | ast.AugAssign(target=target, value=value)
                | ast.For(target=target, iter=value)
                | ast.Expr(ast.Call(ast.Attribute(target, "append" | "extend"), [value]))
            ):
                while isinstance(target, ast.Subscript | ast.Attribute):
                    target = target.value
                for name in _names(target, ast.expr_context):
                    origins[name] = origins.get(name, set()) | behind(value)
        if isinstance(node, ast.If | ast.For | ast.While | ast.With | ast.Try):
            for child in [*node.body, *getattr(node, "orelse", [])]:
                follow(child, is_certain=False)

    for statement in ast.parse(code).body:
        follow(statement, is_certain=True)
    return reached
