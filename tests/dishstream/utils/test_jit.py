"""Numba freezes globals at compile time, so a module missing from KERNEL_SOURCES leaves stale kernels."""

import ast
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from dishstream.utils import jit

PACKAGES = {name: Path(find_spec(name).origin).parent for name in ("dishstream", "dishstream_workers")}


def find_module_path(module):
    """Return the source file of one of the project's modules, or None for any other name."""
    package, *parts = module.split(".")
    if package not in PACKAGES:
        return None
    base = PACKAGES[package].joinpath(*parts)
    return next((path for path in (base / "__init__.py", base.with_suffix(".py")) if path.is_file()), None)


@cache
def parse_globals(path):
    """Map each global name to the statements that bind it, and each imported name to its dotted path."""
    definitions, imports = {}, {}
    for node in ast.parse(path.read_bytes()).body:
        if isinstance(node, ast.ImportFrom):
            imports |= {alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Import):
            for alias in node.names:
                package = alias.name.partition(".")[0]
                imports[alias.asname or package] = alias.name if alias.asname else package
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            definitions[node.name] = [node]
        else:
            for target in ast.walk(node):
                if isinstance(target, ast.Name) and isinstance(target.ctx, ast.Store):
                    definitions.setdefault(target.id, []).append(node)
    return definitions, imports


def find_references(node):
    """Yield each name or dotted name that `node` reads, outside type annotations."""
    if isinstance(node, ast.Name | ast.Attribute):
        yield ast.unparse(node)
    for field, value in ast.iter_fields(node):
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST) and field not in ("annotation", "returns"):
                yield from find_references(child)


def find_kernels():
    return [
        (path, node.name)
        for directory in PACKAGES.values()
        for path in directory.rglob("*.py")
        if b"kernel" in path.read_bytes()
        for node in ast.parse(path.read_bytes()).body
        if isinstance(node, ast.FunctionDef)
        and {"kernel", "jit.kernel"} & set(map(ast.unparse, node.decorator_list))
    ]


def find_dependency_paths(roots):
    """Return the files that define `roots`, given as (path, name) pairs, or a global that they depend on."""
    visited, pending = set(), list(roots)
    while pending:
        path, reference = item = pending.pop()
        if item in visited:
            continue
        visited.add(item)
        definitions, imports = parse_globals(path)
        name, dot, attributes = reference.partition(".")
        if name in imports:
            module, _, imported_name = (imports[name] + dot + attributes).rpartition(".")
            if module_path := find_module_path(module):
                pending.append((module_path, imported_name))
        for node in definitions.get(name, ()):
            pending += [(path, child) for child in find_references(node)]
    return {path for path, name in visited if name in parse_globals(path)[0]}


def test_kernel_sources_cover_every_kernel_and_global_that_it_reads():
    required = find_dependency_paths(find_kernels())
    assert required - set(jit.find_kernel_sources()) == set()
    # These define no kernel, so they are found only through the globals that kernels read.
    indirect = ("limits.py", "events/labels.py", "events/columns.py", "text/tokenization/folding.py")
    assert {PACKAGES["dishstream"] / path for path in indirect} <= required
