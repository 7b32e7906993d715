"""Loads a model file. A child process analyzes it once, and the result is cached."""

import hashlib
import logging
import os
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

from edged.config.directories import get_cache_directory
from edged.config.model import Precision
from edged.core.errors import ConfigKeyError, ModelError, UnavailableError
from edged.inference.hardware import describe_hardware
from edged.inference.interpreter import LITERT_PACKAGE, get_installed_version
from edged.inference.specs import LoadedModel, ModelSpec
from edged.models import analysis
from edged.models.analysis.protocol import (
    EXIT_OUT_OF_MEMORY,
    AnalysisFailure,
    AnalysisRequest,
    AnalysisResult,
    parse_response,
    serialize_request,
)
from edged.utils.files import create_private_directory, read_bytes, write_atomically

MAX_MODEL_BYTES = 512 << 20
ANALYSIS_TIMEOUT_SECONDS = 600
MAX_CACHE_ENTRIES = 8
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_ANALYSIS_PACKAGES = ("graph", "inference", "models")  # their source determines the result
_CHILD_COMMAND = [sys.executable, "-P", "-m", analysis.__name__]
_CHILD_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",  # idle BLAS threads spin, and each has its own buffers
    "MALLOC_MMAP_THRESHOLD_": "131072",  # glibc then returns each large block when it is freed
}
_INTERRUPTED_EXIT_CODES = (-signal.SIGKILL, -signal.SIGTERM, -signal.SIGINT, EXIT_OUT_OF_MEMORY)
log = logging.getLogger(__name__)


def load_analyzed_model(path: Path, request: AnalysisRequest) -> LoadedModel:
    """Read and analyze the model at `path`.

    Raises ModelError for an unusable file, ConfigKeyError if a config key would make it usable, and
    UnavailableError if the analysis was interrupted.
    """
    content = read_bytes(path, MAX_MODEL_BYTES)
    if content[4:8] != b"TFL3":
        is_lfs_pointer = content.startswith(b"version https://git-lfs")
        advice = "it is a Git LFS pointer" if is_lfs_pointer else "export the model as .tflite"
        raise ModelError(f"{path}: this is not a TFLite file; {advice}.")
    sha256 = hashlib.sha256(content).hexdigest()
    entry_path = get_cache_directory() / "plans" / f"{_compute_cache_key(sha256, request)}.zip"
    result = _read_entry(entry_path)
    if result is None:
        log.info("Analyzing %s; the result is cached", path.name)
        result = _analyze_model(path, content, request, entry_path)
    _validate_precision(path, request, result.spec)
    return LoadedModel(
        path, sha256, result.spec, result.content or content, result.branch_models, request.runtime
    )


def _validate_precision(path: Path, request: AnalysisRequest, spec: ModelSpec) -> None:
    """Reject a `model.precision` that could not be applied because the graph is not rewritten."""
    if spec.is_edgetpu or request.precision in (Precision.AUTO, spec.precision):
        return
    reason = spec.skip_reason if request.optimize else "model.optimize is false"
    problem = f"{path.name} runs only as exported, not in {request.precision}, as {reason}."
    raise ConfigKeyError(("model", "precision"), problem)


def _analyze_model(
    path: Path, content: bytes, request: AnalysisRequest, entry_path: Path
) -> AnalysisResult:
    """Retry a crash once, and then fall back to the file as exported, without caching that.

    A crash or a timeout may be caused by the machine, so the next load tries again.
    """
    has_timed_out = False
    try:
        archive = _run_child(path, content, request) or _run_child(path, content, request)
    except subprocess.TimeoutExpired:
        archive, has_timed_out = None, True
    is_fallback = archive is None
    if is_fallback:
        try:
            archive = _run_child(path, content, request.model_copy(update={"read_graph": False}))
        except subprocess.TimeoutExpired:
            has_timed_out = True
    response = parse_response(archive) if archive else None
    if archive and isinstance(response, AnalysisResult):
        if is_fallback:
            cause = "timed out" if has_timed_out else "crashed"
            log.warning(
                "Optimizing %s %s; it runs as exported until the next start", path.name, cause
            )
        else:
            _write_entry(entry_path, archive)
        return response
    if has_timed_out:  # the fallback may reject a file that optimization would recover
        raise UnavailableError(
            f"{path}: its analysis timed out after {ANALYSIS_TIMEOUT_SECONDS:g} s; "
            "the device may be overloaded."
        )
    if not isinstance(response, AnalysisFailure):
        raise ModelError(f"{path}: the file crashes the runtime, so it is corrupt; copy it again.")
    if response.config_key:
        raise ConfigKeyError(response.config_key, f"{path.name}: {response.problem}")
    raise ModelError(f"{path}: {response.problem}")


def _run_child(path: Path, content: bytes, request: AnalysisRequest) -> bytes | None:
    """Return the analysis process's response, or None if it crashed. May raise TimeoutExpired."""
    try:
        child = subprocess.run(
            _CHILD_COMMAND,
            input=serialize_request(request, content),
            capture_output=True,
            timeout=ANALYSIS_TIMEOUT_SECONDS,
            env=os.environ | _CHILD_ENVIRONMENT,
        )
    except OSError as error:
        raise UnavailableError(f"{path}: cannot start its analysis: {error.strerror}.") from None
    if child.returncode in _INTERRUPTED_EXIT_CODES:
        raise UnavailableError(f"{path}: its analysis was killed, perhaps for lack of memory.")
    if child.returncode:
        log.debug("Model analysis failed: %s", child.stderr.decode(errors="replace"))
        return None
    return child.stdout


def _compute_cache_key(sha256: str, request: AnalysisRequest) -> str:
    """Hash everything that the result depends on, including the source of the analysis."""
    versions = [get_installed_version(package) for package in (request.runtime, LITERT_PACKAGE)]
    key = hashlib.sha256(f"{sha256} {request!r} {versions} {describe_hardware()}".encode())
    for package in _ANALYSIS_PACKAGES:
        for source_path in sorted((_PACKAGE_DIRECTORY / package).rglob("*.py")):
            key.update(source_path.read_bytes())
    return key.hexdigest()


def _read_entry(entry_path: Path) -> AnalysisResult | None:
    """Return None for a missing or corrupt entry: a worn SD card must not crash the runtime."""
    try:
        response = parse_response(entry_path.read_bytes())
    # zipfile verifies each member's CRC, and raises these for corrupt headers.
    except (OSError, zipfile.BadZipFile, KeyError, ValueError, EOFError, RuntimeError):
        return None
    return response if isinstance(response, AnalysisResult) else None


def _write_entry(entry_path: Path, archive: bytes) -> None:
    """Store `archive`, and evict the oldest entries beyond MAX_CACHE_ENTRIES."""
    try:
        create_private_directory(get_cache_directory())
        write_atomically(entry_path, archive)
        other_paths = [path for path in entry_path.parent.glob("[!.]*") if path != entry_path]
        other_paths.sort(key=lambda path: path.stat().st_mtime)
        for stale_path in other_paths[: 1 - MAX_CACHE_ENTRIES]:
            stale_path.unlink(missing_ok=True)
    except OSError as error:
        log.warning("Cannot cache the model analysis in %s: %s", entry_path.parent, error.strerror)
