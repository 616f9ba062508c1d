import ast
from pathlib import Path

import artifactd


def private_uses(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Attribute):
            names = [ast.unparse(node)]
        elif isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            continue
        for parts in (name.split(".") for name in names):
            if parts[0] == "torch" and any(p[0] == "_" and p[-2:] != "__" for p in parts):
                yield ".".join(parts)


def test_only_one_package_names_torchs_private_api():
    files = Path(artifactd.__file__).parent.rglob("*.py")
    assert {path.parent.name for path in files if any(private_uses(path))} == {"_private"}


def public_names(path):
    """List what a module defines, or takes from this package."""
    for node in ast.parse(path.read_text()).body:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("artifactd"):
            yield from (alias.asname or alias.name for alias in node.names)
        elif isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            yield node.name
        elif isinstance(node, ast.Assign):
            yield from map(ast.unparse, node.targets)


def test_the_public_names_are_those_of_the_manual():
    def public(names):
        return " ".join(sorted(name for name in names if name[0] != "_"))

    root = Path(artifactd.__file__).parent
    files = [
        path
        for path in root.rglob("*.py")
        if all(part[0] != "_" or part == "__init__.py" for part in path.relative_to(root).parts)
    ]
    assert {str(path.relative_to(root)): public(public_names(path)) for path in files} == {
        "__init__.py": "Client Error RefusedError UnavailableError",
        "torch/__init__.py": "Stats enable stats",
        "triton.py": "Backend",
    }
    members = public(dir(artifactd.Client("127.0.0.1:1")))
    assert members == "close codes delete get invalidate put state status"
