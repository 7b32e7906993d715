"""The messages to and from the analysis process. Each is a zip archive of JSON and TFLite files.

A response is also the format of a cache entry. The cache key covers this source as its version.
"""

import io
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pydantic import BaseModel

from edged.config.model import ModelHints, Precision
from edged.inference.specs import BranchSpec, ModelSpec

EXIT_OUT_OF_MEMORY = 75  # EX_TEMPFAIL
_MANIFEST_NAME = "manifest.json"
_MODEL_NAME = "model.tflite"


class AnalysisRequest(BaseModel, frozen=True):
    """The parts of the config that the analysis depends on."""

    runtime: str  # the name of the runtime's package
    optimize: bool
    hints: ModelHints
    label_count: int | None  # of `model.labels`
    parents: tuple[int, ...]  # from `model.tree`
    precision: Precision = Precision.AUTO
    read_graph: bool = True  # False for the fallback, after graph analysis has failed


@dataclass(frozen=True)
class AnalysisResult:
    """A usable model. See LoadedModel for the fields."""

    spec: ModelSpec
    content: bytes | None = None  # None if the file runs as exported
    branch_models: Mapping[int, Sequence[bytes]] = field(default_factory=dict)


@dataclass(frozen=True)
class AnalysisFailure:
    """Why the model cannot be used."""

    problem: str
    config_key: tuple[str | int, ...] = ()  # the key that would fix it


class _Manifest(BaseModel, frozen=True):
    spec: ModelSpec | None = None
    failure: AnalysisFailure | None = None
    is_optimized: bool = False


def serialize_request(request: AnalysisRequest, content: bytes) -> bytes:
    """Return the child's standard input for the model file `content`."""
    return _write_archive(request, {_MODEL_NAME: content})


def parse_request(data: bytes) -> tuple[AnalysisRequest, bytes]:
    """Invert `serialize_request`."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        request = AnalysisRequest.model_validate_json(archive.read(_MANIFEST_NAME))
        return request, archive.read(_MODEL_NAME)


def serialize_response(response: AnalysisResult | AnalysisFailure) -> bytes:
    """Return the child's standard output."""
    if isinstance(response, AnalysisFailure):
        return _write_archive(_Manifest(failure=response), {})
    manifest = _Manifest(spec=response.spec, is_optimized=response.content is not None)
    files: dict[str, bytes] = {}
    for branch in response.spec.branches:
        models = response.branch_models[branch.output_index]
        files.update(zip(_list_member_names(branch), models, strict=True))
    if response.content is not None:
        files[_MODEL_NAME] = response.content
    return _write_archive(manifest, files)


def parse_response(data: bytes) -> AnalysisResult | AnalysisFailure:
    """Invert `serialize_response`. The manifest lists the members, so a lost one is an error."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        manifest = _Manifest.model_validate_json(archive.read(_MANIFEST_NAME))
        if manifest.failure:
            return manifest.failure
        assert manifest.spec
        content = archive.read(_MODEL_NAME) if manifest.is_optimized else None
        branch_models = {
            branch.output_index: tuple(map(archive.read, _list_member_names(branch)))
            for branch in manifest.spec.branches
        }
    return AnalysisResult(manifest.spec, content, branch_models)


def _list_member_names(branch: BranchSpec) -> list[str]:
    stages = (f"stage-{index}" for index in range(len(branch.stage_multiplications)))
    return [f"branch-{branch.output_index}-{part}.tflite" for part in ("dense", *stages)]


def _write_archive(manifest: BaseModel, files: Mapping[str, bytes]) -> bytes:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in {_MANIFEST_NAME: manifest.model_dump_json().encode(), **files}.items():
            # ZipInfo has a fixed date. Zip cannot store 1970, the date on a board without an RTC.
            archive.writestr(zipfile.ZipInfo(name), content)
    return buffer.getvalue()
