"""The graph of core ops: how readers build it and passes rewrite it."""

from lite_core.graph import lowering, matching, numerics
from lite_core.graph.builder import GraphBuilder, Operand
from lite_core.graph.decisions import Fork
from lite_core.graph.ir import Graph, Node, Origin, Value
from lite_core.graph.model import Model, Port, Signature
from lite_core.graph.rewrite import Rewriter, rewrite
from lite_core.graph.specialising import DeclaredInput, specialisable

__all__ = [
    "DeclaredInput",
    "Fork",
    "Graph",
    "GraphBuilder",
    "Model",
    "Node",
    "Operand",
    "Origin",
    "Port",
    "Rewriter",
    "Signature",
    "Value",
    "lowering",
    "matching",
    "numerics",
    "rewrite",
    "specialisable",
]
