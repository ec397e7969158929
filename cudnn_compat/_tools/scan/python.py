"""Follows the names of a Python program back to `cudnn`, and judges each use.

An expression is tracked as a dotted path: `cudnn.data_type.HALF`, `torch.cuda`, or `graph` for any graph object.
"""

import ast
import re
import warnings
from collections import ChainMap, deque
from collections.abc import Mapping
from dataclasses import replace

import cudnn_compat

from ..divergences import FRONTEND, JAX, TORCH_ATTENTION
from . import rules
from .findings import Finding, Kind
from .rules import GRAPH

_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_IMPORTERS = {"importlib.import_module", "pytest.importorskip", "__import__"}
_GRAPH_CLASSES = {"cudnn.pygraph", "cudnn.Graph", "cudnn.wrapper.Graph"}
_UNKNOWN = ""
_JAX_CHOICE = "implementation='cudnn'"
_JAX_PACKAGES = {"jax", "flax"}
_TORCH_OWNERS = {"SDPBackend": "torch.nn.attention.SDPBackend", "aten": "torch.ops.aten"}
"""Names that mean the same however a program came by them."""
_DEPENDS_ON_FRONTEND = ("cudnn.", f"{GRAPH}.", "tensor.")


def parse(source: str | bytes) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):  # such as an invalid escape in the user's string
        return ast.parse(source)


def scan_python(trees: Mapping[int | None, ast.Module]) -> list[Finding]:
    """The findings of one file: of a notebook's cells by number, or of a module under None."""
    scanner = _Scanner()
    for scanner.cell, tree in trees.items():
        for scanner.scope in tree.body:
            scanner.visit(scanner.scope)
    while scanner.functions:  # a function's body sees the names that are bound after its definition too
        function, scanner.names, scanner.cell = scanner.functions.popleft()
        scanner.scope = function
        scanner.visit_body(function)
    findings = scanner.findings + [each for name, each in scanner.guesses if name not in scanner.own_methods]
    findings += scanner.jax_choices if scanner.uses_jax else []
    if not scanner.uses_frontend:
        ways = [each for each in findings if _is_way(each)]
        findings = ways + (scanner.guards_beside_cudnn if ways else [])
    return [
        replace(finding, kind=Kind.DIFFERS, advice="The program probes for it, so check the path that it takes then.")
        if finding.kind is Kind.UNSUPPORTED and finding.name in scanner.probed
        else finding
        for finding in findings
    ]


def _is_way(finding: Finding) -> bool:
    """Whether it shows by itself that the program uses cuDNN."""
    return finding.kind in (Kind.SERVED, Kind.UNSUPPORTED) and not finding.name.startswith(_DEPENDS_ON_FRONTEND)


class _Scanner(ast.NodeVisitor):
    def __init__(self) -> None:
        self.names: ChainMap[str, str] = ChainMap({name: name for name in ("getattr", "hasattr", "__import__")})
        self.functions: deque[tuple[_Function, ChainMap[str, str], int | None]] = deque()
        self.cell: int | None = None
        self.scope: ast.AST = ast.Pass()
        """The function, or else the statement of the module."""
        self.uses_frontend = self.uses_jax = False
        self.own_methods: set[str] = set()
        self.probed: set[str] = set()
        self.findings: list[Finding] = []
        self.guesses: list[tuple[str, Finding]] = []
        """By method: calls on an object that only its name shows to be a graph."""
        self.jax_choices: list[Finding] = []
        self.guards_beside_cudnn: list[Finding] = []
        """A file that reaches cuDNN through PyTorch has other backends too, each with its own checks."""

    def path_of(self, node: ast.expr | None) -> str:
        match node:
            case ast.Name(name):
                return self.names.get(name, _UNKNOWN)
            case ast.Attribute(value, name):
                base = _TORCH_OWNERS.get(_last_name(value)) or self.path_of(value)
                return f"{base}.{name}" if base else self.names.get(_attribute_key(node), _UNKNOWN)
            case ast.Call(function, arguments):
                called = self.path_of(function)
                match arguments:
                    case [ast.Constant(str(module)), *_] if called in _IMPORTERS:
                        return _module_path(module)
                    case [owner, ast.Constant(str(name)), *_] if called == "getattr" and self.path_of(owner):
                        return f"{self.path_of(owner)}.{name}"
                return GRAPH if called in _GRAPH_CLASSES else called and f"{called}()"
        return _UNKNOWN

    def bind(self, target: ast.expr, path: str) -> None:
        if isinstance(target, ast.Name):
            self.names[target.id] = path
        elif isinstance(target, ast.Attribute) and isinstance(target.value, ast.Name):
            # `self.graph` is set in one method for the whole class
            self.names.maps[:2][-1][_attribute_key(target)] = path

    def report(self, node: ast.stmt | ast.expr | ast.keyword | ast.alias, verdict: rules.Verdict | None) -> None:
        if verdict:
            self.findings.append(Finding(node.lineno, *verdict, cell=self.cell))
            if verdict.kind is Kind.GUARD and "cudnn" in ast.dump(self.scope).lower():
                self.guards_beside_cudnn.append(self.findings[-1])

    def use(self, node: ast.stmt | ast.expr | ast.alias, path: str) -> None:
        package = path.partition(".")[0]
        if package == "cudnn" and not self.uses_frontend:
            self.uses_frontend = True
            self.report(node, rules.way(FRONTEND, "import cudnn"))
        self.uses_jax |= package in _JAX_PACKAGES
        self.report(node, rules.judge_name(path))

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            top = alias.name.partition(".")[0]
            self._bind_import(alias.asname or top, _module_path(alias.name if alias.asname else top))
            self.use(alias, _module_path(alias.name))

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        module = "." if node.level else _module_path(node.module or "")
        for alias in node.names:
            if alias.name == "*":
                self.names.update({name: f"cudnn.{name}" for name in cudnn_compat.__all__ if module == "cudnn"})
            else:
                self._bind_import(alias.asname or alias.name, f"{module}.{alias.name}")
            self.use(alias, module if alias.name == "*" else f"{module}.{alias.name}")

    def _bind_import(self, name: str, path: str) -> None:
        self.names[name] = path
        if path.startswith("cudnn"):
            self.names.maps[-1].setdefault(name, path)  # as after `global name`, which lazy imports use

    def visit_Assign(self, node: ast.Assign | ast.AnnAssign | ast.NamedExpr) -> None:
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        if node.value is None or (isinstance(node.value, ast.Constant) and node.value.value is None):
            return  # `cudnn = None` beside the import does not end the alias
        self.visit(node.value)
        path = self.path_of(node.value)
        for target in targets:
            self.visit(target)
            self.bind(target, path)

    visit_AnnAssign = visit_NamedExpr = visit_Assign

    def visit_withitem(self, node: ast.withitem) -> None:
        self.generic_visit(node)
        match self.path_of(node.context_expr), node.optional_vars:
            case "cudnn.graph()", ast.Tuple([first, *_]) | ast.List([first, *_]):
                self.bind(first, GRAPH)
            case path, ast.expr() as target:
                self.bind(target, path)

    def visit_FunctionDef(self, node: _Function) -> None:
        for part in (*getattr(node, "decorator_list", ()), *node.args.defaults, *filter(None, node.args.kw_defaults)):
            self.visit(part)
        self.own_methods.add(getattr(node, "name", ""))
        first = getattr(node, "name", "") == "__init__"
        (self.functions.appendleft if first else self.functions.append)((node, self.names.new_child(), self.cell))

    visit_AsyncFunctionDef = visit_Lambda = visit_FunctionDef

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        self.names = self.names.new_child()
        self.generic_visit(node)
        self.names = self.names.parents

    def visit_body(self, function: _Function) -> None:
        parameters = [part for part in ast.iter_child_nodes(function.args) if isinstance(part, ast.arg)]
        self.names.update(
            {p.arg: GRAPH if self.path_of(p.annotation) in _GRAPH_CLASSES else _UNKNOWN for p in parameters}
        )
        for part in [function.body] if isinstance(function, ast.Lambda) else function.body:
            self.visit(part)

    def visit_Expr(self, node: ast.Expr) -> None:
        if not isinstance(node.value, ast.Constant):  # a docstring does nothing
            self.visit(node.value)

    def visit_Constant(self, node: ast.Constant) -> None:
        if node.value == "cudnn":  # JAX's `implementation`, which programs often choose far from the call
            self.jax_choices.append(Finding(node.lineno, *rules.way(JAX, _JAX_CHOICE), cell=self.cell))
        elif isinstance(node.value, str) and "cudnn" in node.value.lower():
            self.report(node, rules.judge_text(node.value))

    def visit_Name(self, node: ast.Name) -> None:
        if isinstance(node.ctx, ast.Load):
            self.use(node, self.path_of(node))
        else:
            self.bind(node, _UNKNOWN)

    def visit_Attribute(self, node: ast.Attribute) -> None:
        path = self.path_of(node)
        if not isinstance(node.ctx, ast.Load):
            self.probed.add(path)  # the program's own attribute
        elif path:
            self.use(node, path)
        inner: ast.expr = node
        while isinstance(inner, ast.Attribute) and self.path_of(inner):
            inner = inner.value
        if inner is node or not isinstance(inner, ast.Name):
            self.visit(node.value if inner is node else inner)

    def visit_Call(self, node: ast.Call) -> None:
        called = self.path_of(node.func)
        self._visit_choices(node)
        match node.args:
            case [ast.Constant(False)] if called.endswith(".enable_cudnn_sdp"):
                return  # it turns cuDNN off
            case [owner, ast.Constant(str(name)), *default] if called == "hasattr" or (called == "getattr" and default):
                self.probed.add(f"{self.path_of(owner)}.{name}".replace("cudnn.pygraph.", f"{GRAPH}."))
            case _ if called in _IMPORTERS or called == "getattr":
                self.use(node, self.path_of(node))
        if isinstance(node.func, ast.Attribute) and not called.startswith((f"{GRAPH}.", "cudnn.")):
            self._visit_untracked_method(node, node.func)
        for keyword in _given(node):
            self.report(keyword, rules.judge_keyword(called, str(keyword.arg)))
        self.generic_visit(node)

    def _visit_choices(self, call: ast.Call) -> None:
        """Arguments that choose cuDNN."""
        function = _last_name(call.func)
        for keyword, value in [*((None, each) for each in call.args), *((k.arg, k.value) for k in call.keywords)]:
            given = [each.value for each in getattr(value, "elts", [value]) if isinstance(each, ast.Constant)]
            if keyword == "implementation" and function.endswith("dot_product_attention") and given == ["cudnn"]:
                self.report(value, rules.way(JAX, _JAX_CHOICE))
            elif (keyword == "libraries" or function == "find_library") and "cudnn" in given:
                self.report(value, rules.native_use(f"{function}('cudnn')"))
            elif keyword == "enable_cudnn" and function == "sdp_kernel" and given != [False]:
                self.report(value, rules.way(TORCH_ATTENTION, "sdp_kernel(enable_cudnn)"))
            elif function == "activate_flash_attention_impl" and given == ["CUDNN"]:
                self.report(value, rules.way(TORCH_ATTENTION, f"{function}('CUDNN')"))

    def _visit_untracked_method(self, call: ast.Call, method: ast.Attribute) -> None:
        """Graphs and tensors pass through arguments and results unseen, so only the table's own names count here."""
        receiver, path = _last_name(method.value).lower(), f"{GRAPH}.{method.attr}"
        is_other_class = re.search(r"\.[A-Z]\w*\(\)$", self.path_of(method.value))
        # Many classes have a private `_execute`, so for such a name the object must be called a graph outright.
        is_graph = receiver.endswith("graph") if method.attr.startswith("_") else "graph" in receiver
        if (is_graph or receiver == "g") and not is_other_class and (verdict := rules.look_up(path)):
            self.guesses.append((method.attr, Finding(method.lineno, *verdict, cell=self.cell)))
        self.report(method, rules.look_up(f"tensor.{method.attr}"))
        for keyword in _given(call):
            self.report(keyword, rules.look_up(f"{path}({keyword.arg})"))


def _last_name(node: ast.expr) -> str:
    return str(getattr(node, "id", None) or getattr(node, "attr", ""))


def _given(call: ast.Call) -> list[ast.keyword]:
    return [keyword for keyword in call.keywords if keyword.arg]


def _module_path(module: str) -> str:
    top, dot, rest = module.partition(".")
    return {"cudnn_compat": "cudnn", GRAPH: "." + GRAPH}.get(top, top) + dot + rest


def _attribute_key(node: ast.Attribute) -> str:
    return f"{node.value.id}.{node.attr}" if isinstance(node.value, ast.Name) else "?"
