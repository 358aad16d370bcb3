"""The rules of style that ruff has no check for. CONTRIBUTING.md gives the reasons."""

import ast
from collections import defaultdict
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SOURCE = ("agent.py", "bench", "plugins", "policies", "scripts", "supervisor")
# LiveKit finds a plugin's models by these names.
PLUGIN_CLASSES = {"STT", "LLM", "TTS"}
_BOOLEAN_PREFIXES = ("is_", "has_", "was_", "may_", "can_")


@cache
def modules(*places):
    files = [
        file
        for place in places
        for file in ([ROOT / place] if place.endswith(".py") else (ROOT / place).rglob("*.py"))
    ]
    return {file.relative_to(ROOT): ast.parse(file.read_bytes()) for file in sorted(files)}


def packed_assignments(tree):
    """Such as `a, b = x, y` and `a = b = x`. Unpacking one value is fine."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign):
            is_packed = isinstance(node.targets[0], ast.Tuple) and isinstance(node.value, ast.Tuple)
            if is_packed or len(node.targets) > 1:
                yield node.lineno


def is_boolean(node):
    match node:
        case ast.Compare() | ast.UnaryOp(op=ast.Not()):
            return True
        case ast.BoolOp(values=values):
            return all(map(is_boolean, values))
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name.lstrip("_").startswith(_BOOLEAN_PREFIXES)
        case ast.Call(func=ast.Name(id="bool" | "isinstance" | "any" | "all")):
            return True
        case ast.Call(func=function):
            return is_boolean(function)
    return False


def arithmetic_on_booleans(tree):
    """Such as `count += a < b` and `sum(x.is_late for x in xs)`."""
    arithmetic = ast.Add | ast.Sub | ast.Mult | ast.Div | ast.Pow
    for node in ast.walk(tree):
        match node:
            case ast.BinOp(op=operator) if isinstance(operator, arithmetic):
                operands = [node.left, node.right]
            case ast.AugAssign(op=operator) if isinstance(operator, arithmetic):
                operands = [node.value]
            case ast.Call(func=ast.Name(id="sum"), args=[ast.GeneratorExp() as terms]):
                operands = [terms.elt]
            case _:
                continue
        if any(map(is_boolean, operands)):
            yield node.lineno


def missing_docstrings(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef) and not ast.get_docstring(node):
            yield getattr(node, "lineno", 1)


@pytest.mark.parametrize(
    ("rule", "places"),
    [
        (packed_assignments, (*SOURCE, "tests")),
        (arithmetic_on_booleans, SOURCE),
        (missing_docstrings, SOURCE),
    ],
)
def test_no_file_breaks_the_rule(rule, places):
    found = [f"{path}:{line}" for path, tree in modules(*places).items() for line in rule(tree)]
    assert found == []


@pytest.mark.parametrize(
    ("rule", "bad", "good"),
    [
        (packed_assignments, "a, b = 1, 2", "a, b = pair"),
        (packed_assignments, "a = b = 1", "a = 1, 2"),
        (arithmetic_on_booleans, "count += a < b", "count += a"),
        (arithmetic_on_booleans, "2 * turn.is_late", "2 * turn.delay"),
        (arithmetic_on_booleans, "sum(not x for x in xs)", "sum(1 for x in xs if not x)"),
        (missing_docstrings, "'Doc.'\nclass A: pass", "'Doc.'\nclass A: 'Doc.'"),
        (missing_docstrings, "a = 1", "'Doc.'"),
    ],
)
def test_the_rule_tells_bad_from_good(rule, bad, good):
    assert list(rule(ast.parse(bad)))
    assert not list(rule(ast.parse(good)))


def test_each_class_has_a_name_of_its_own():
    homes = defaultdict(list)
    for path, tree in modules(*SOURCE).items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef) and node.name not in PLUGIN_CLASSES:
                homes[node.name.lstrip("_")].append(str(path))
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}
