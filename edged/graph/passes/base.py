"""The interface of a graph pass."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from edged.graph.ir import Graph, Op, Tensor
from edged.graph.pass_id import PassId


@dataclass(frozen=True)
class Mismatch:
    """The operator could be the root of the pattern, but a condition of the rewrite fails."""

    reason: str


class PassResult(NamedTuple):
    """The graph after one pass. It is equivalent to the input even if nothing matched."""

    graph: Graph
    match_count: int
    mismatch_reasons: tuple[str, ...] = ()  # without duplicates


class GraphPass(NamedTuple):
    """A transformation that preserves the function that a graph computes."""

    pass_id: PassId
    transform_graph: Callable[[Graph], PassResult]


# Receives an operator whose inputs are already rewritten. Returns the replacement for its first
# output, a list for all outputs, a Mismatch, or None for an operator unrelated to the pattern.
RewriteRule = Callable[[Op], Tensor | list[Tensor] | Mismatch | None]


def make_rule_pass(pass_id: PassId, rule: RewriteRule) -> GraphPass:
    """Return a pass that applies `rule` to each operator once, in topological order."""

    def transform_graph(graph: Graph) -> PassResult:
        match_count = 0
        reasons: dict[str, None] = {}

        def rewrite_op(op: Op) -> Tensor | list[Tensor] | None:
            nonlocal match_count
            outcome = rule(op)
            if isinstance(outcome, Mismatch):
                reasons[outcome.reason] = None
                return None
            match_count += outcome is not None
            return outcome

        rewritten_graph = graph.rewrite_ops(rewrite_op)
        return PassResult(rewritten_graph, match_count, tuple(reasons))

    return GraphPass(pass_id, transform_graph)
