"""The error of the graph package. It can be imported without ai-edge-litert."""


class GraphError(Exception):
    """The graph has a form that the IR cannot represent or rewrite."""
