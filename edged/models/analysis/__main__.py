"""The analysis process: reads a request on standard input, and writes the response."""

import re
import sys

from edged.core.errors import ConfigKeyError, PermanentError
from edged.graph.errors import GraphError
from edged.models.analysis.analyzer import analyze_model
from edged.models.analysis.protocol import (
    EXIT_OUT_OF_MEMORY,
    AnalysisFailure,
    AnalysisRequest,
    AnalysisResult,
    parse_request,
    serialize_response,
)

_MAX_REASON_LENGTH = 200


def handle_request(request: AnalysisRequest, content: bytes) -> AnalysisResult | AnalysisFailure:
    """Analyze the model file `content`, and convert the errors that describe it to a failure."""
    try:
        return analyze_model(content, request)
    except ConfigKeyError as error:
        return AnalysisFailure(error.problem, error.key)
    except PermanentError as error:
        return AnalysisFailure(str(error))
    except GraphError:  # a property of the file, so the result without graph analysis is final
        return handle_request(request.model_copy(update={"read_graph": False}), content)
    except (ValueError, RuntimeError) as error:
        if request.read_graph:
            raise  # a pass may have caused it, so the parent retries without graph analysis
        first_line = re.sub(r"\s+", " ", str(error).partition("\n")[0])
        reason = first_line.rstrip(". ")[:_MAX_REASON_LENGTH]
        return AnalysisFailure(
            f"the file is corrupt, truncated or not for this runtime ({reason})."
        )


if __name__ == "__main__":
    try:
        response = handle_request(*parse_request(sys.stdin.buffer.read()))
        sys.stdout.buffer.write(serialize_response(response))
    except MemoryError:
        sys.exit(EXIT_OUT_OF_MEMORY)
