"""Find the warning codes and stop reasons in the source, to compare them with the reference."""

import ast
import re

from tests.support.pages import ROOT


def modules(pattern):
    """Parse the source files that match a glob pattern."""
    paths = [path for top in ("core", "integrations") for path in (ROOT / top).rglob(pattern)]
    return [ast.parse(path.read_text("utf-8")) for path in paths]


def warning_codes(modules):
    """Return every word that is given to an argument or loop variable named `code`."""
    positions = {
        function.name: names.index("code")
        for module in modules
        for function in ast.walk(module)
        if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef)
        and "code" in (names := [a.arg for a in function.args.args if a.arg not in ("self", "cls")])
    }
    return {
        word
        for module in modules
        for node in ast.walk(module)
        for expression in _given_as_code(node, positions)
        for word in _words(expression, module) | _keys_looked_up_by(expression, module)
    }


def stop_reasons(modules):
    """Return every literal that is returned, stored in an attribute or given as `stop_reason`."""
    return {
        word
        for module in modules
        for expression in _given_as_stop_reason(module)
        for word in _words(expression)
    }


def _given_as_code(node, positions):
    match node:
        case ast.keyword("code", value):
            return [value]
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name), arguments) if name in positions:
            return arguments[positions[name] :][:1]
        case ast.arguments(kwonlyargs=names, kw_defaults=defaults):
            return [d for name, d in zip(names, defaults, strict=True) if name.arg == "code" and d]
        case ast.For(ast.Tuple([ast.Name("code"), *_]), ast.Tuple(rows) | ast.List(rows)):
            return [row.elts[0] for row in rows]
    return []


def _given_as_stop_reason(node):
    match node:
        case ast.FunctionDef(returns=returns) if returns and "Abstain" in ast.unparse(returns):
            return
        case ast.Return(value) | ast.keyword("stop_reason", value):
            yield value
        case ast.Assign([ast.Attribute(attr=name)], value) if name != "cause":
            yield value
    for child in ast.iter_child_nodes(node):
        yield from _given_as_stop_reason(child)


def _words(expression, module=None):
    """Return an expression's snake_case strings. With `module`, its constants are looked up too."""
    match expression:
        case ast.Constant(str(word)) if re.fullmatch(r"[a-z_]+", word):
            return {word}
        case ast.Name(name) if module:
            return _words(_constant(name, module), module)
        case ast.IfExp(_, first, second):
            return _words(first, module) | _words(second, module)
        case ast.BoolOp(_, values):
            return {word for value in values for word in _words(value, module)}
    return set()


def _keys_looked_up_by(expression, module):
    """Return the keys of each of the module's constant dicts that this expression indexes."""
    keys = []
    for node in ast.walk(module):
        match node:
            case ast.Subscript(ast.Name(name), index) if ast.dump(index) == ast.dump(expression):
                keys += getattr(_constant(name, module), "keys", [])
    return {word for key in keys for word in _words(key, module)}


def _constant(name, module):
    for statement in module.body:
        match statement:
            case ast.Assign([ast.Name(id)], value) | ast.AnnAssign(ast.Name(id), _, value):
                if id == name:
                    return value
    return None
