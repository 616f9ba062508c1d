import ast
import graphlib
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


def module_name(path):
    parts = path.relative_to(Path(artifactd.__file__).parents[1]).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


def imports():
    """Map each module to those of this package that it imports, even inside a function."""
    files = {module_name(path): path for path in Path(artifactd.__file__).parent.rglob("*.py")}
    graph = {}
    for module, path in files.items():
        names = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{module} has a relative import"
                members = (f"{node.module}.{alias.name}" for alias in node.names)
                names |= {member if member in files else node.module for member in members}
        graph[module] = names & files.keys()
    return graph


def test_no_modules_import_each_other_in_a_cycle():
    graph = imports()
    assert "artifactd.torch._hooks" in graph["artifactd.torch"]  # a late import
    graphlib.TopologicalSorter(graph).prepare()  # it raises CycleError, which lists the cycle


def test_no_module_of_the_torch_package_imports_from_a_higher_layer():
    sharing = dict.fromkeys(["_frames", "_graphs", "_kernels", "_fallback"], 2)
    layers = {"_private": 1, **sharing, "_hooks": 3, "": 4}

    def layer(module):
        if not module.startswith("artifactd.torch"):
            return -1
        return layers.get([*module.split("."), ""][2], 0)

    edges = [(module, used) for module, all_used in imports().items() for used in all_used]
    assert [(module, used) for module, used in edges if layer(used) > layer(module)] == []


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
        "__init__.py": "Client Error InputError MissError RefusedError UnavailableError",
        "torch/__init__.py": "Stats enable stats",
        "jax/__init__.py": "Stats enable stats",
        "triton/__init__.py": "Stats enable stats",
    }
    members = public(dir(artifactd.Client("127.0.0.1:1")))
    assert members == "close codes delete get invalidate put state status"
