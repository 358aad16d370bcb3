"""Runs the `if __name__ == "__main__":` block of a module that has been imported by name.

Running the whole file as `__main__` would not do. A job's process finds the entrypoint by its
module's name, and in that process `__main__` is the `voice-supervisor` script. So the file is
imported as usual, and only its main block is then run, in the imported module's namespace.
"""

import ast
from pathlib import Path
from types import ModuleType

# A file that uses none of these names is some other script, whose main block is best left unrun.
_WORKER_NAMES = {"AgentServer", "ServerOptions", "SupervisedServer", "WorkerOptions", "run_app"}


def run_main_block(module: ModuleType, file: Path) -> None:
    """Run the module's main block, if it has one and the file's code mentions a LiveKit worker."""
    tree = ast.parse(file.read_bytes(), filename=str(file))
    if not _WORKER_NAMES & _identifiers_in(tree):
        return

    blocks: list[ast.stmt] = []
    for statement in tree.body:
        if isinstance(statement, ast.If) and _is_main_test(statement.test):
            statement.test = _AsMain().visit(statement.test)
            blocks.append(statement)
    exec(compile(ast.Module(blocks, type_ignores=[]), str(file), "exec"), vars(module))


def _identifiers_in(tree: ast.AST) -> set[str]:
    identifiers = set()
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=name) | ast.Attribute(attr=name) | ast.alias(name=name):
                identifiers.add(name)
    return identifiers


def _is_main_test(condition: ast.expr) -> bool:
    """Whether a condition compares `__name__` with `"__main__"`, in whatever form."""
    constants = [node.value for node in ast.walk(condition) if isinstance(node, ast.Constant)]
    return "__name__" in _identifiers_in(condition) and "__main__" in constants


class _AsMain(ast.NodeTransformer):
    """Replaces `__name__` in a condition with `"__main__"`. The module keeps its real name."""

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id != "__name__":
            return node
        return ast.copy_location(ast.Constant("__main__"), node)
