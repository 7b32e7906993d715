"""Models that are downloaded by name."""

import hashlib
import http.client
import logging
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from edged.config.directories import get_cache_directory
from edged.core.errors import ConfigKeyError, UnavailableError, format_suggestion
from edged.utils.files import write_atomically
from edged.utils.progress import tqdm

_MAX_DOWNLOAD_BYTES = 64 << 20
_CHUNK_BYTES = 1 << 16
_SOCKET_TIMEOUT_SECONDS = 10
_CORAL_URL = (
    "https://github.com/google-coral/test_data/raw/c21de4450f88a20ac5968628d375787745932a5a"
)
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CatalogEntry:
    """A published model file."""

    url: str
    sha256: str
    license: str
    label_preset: str | None = None  # for a file without class names
    edgetpu_variant: str | None = None  # the catalog name of the compiled file


CATALOG = {
    "yolov8n": CatalogEntry(
        "https://raw.githubusercontent.com/ultralytics/yolo-flutter-app/"
        "d7c5d9fce84af6f9d9210e8de9bb57e8534dc7b5/example/assets/yolov8n_int8.tflite",
        "60f95229b3dac6b01cb732bb2273b053ffd76751b074a89573f840b20228603c",
        "AGPL-3.0",
    ),
    "yolo26n": CatalogEntry(
        "https://github.com/ultralytics/yolo-flutter-app/releases/download/"
        "v0.6.6/yolo26n_w8a32.tflite",
        "d9cef07ce652ccfa9ce58e4ac8a4df98ff037739a9dad20a8afcae21b545df73",
        "AGPL-3.0",
    ),
    "mobiledet": CatalogEntry(
        f"{_CORAL_URL}/ssdlite_mobiledet_coco_qat_postprocess.tflite",
        "90bb33a634e041914cc1819aa5df99818e6c396c4d2db952c0fd7a9cffc4724f",
        "Apache-2.0",
        label_preset="coco90",
        edgetpu_variant="mobiledet-edgetpu",
    ),
    "mobiledet-edgetpu": CatalogEntry(
        f"{_CORAL_URL}/ssdlite_mobiledet_coco_qat_postprocess_edgetpu.tflite",
        "4a2be2bbb614e576d56dcb914fa52752bf0f13411512710d355d97faa1b35641",
        "Apache-2.0",
        label_preset="coco90",
    ),
}


def fetch_model(name: str) -> Path:
    """Return the cached file of catalog entry `name`, downloading it if necessary."""
    if name not in CATALOG:
        hint = format_suggestion(name, CATALOG) or f" The catalog has: {', '.join(CATALOG)}."
        problem = f'"{name}" is neither a file nor a model in the catalog.{hint}'
        raise ConfigKeyError(("model", "path"), problem)
    entry, path = CATALOG[name], get_cache_directory() / "models" / f"{name}.tflite"
    try:
        if not path.is_file() or hashlib.sha256(path.read_bytes()).hexdigest() != entry.sha256:
            logger.info("Downloading %s (license: %s)", name, entry.license)
            write_atomically(path, _download_model(name, entry))
    except (OSError, http.client.HTTPException) as error:
        raise UnavailableError(
            f"{name} could not be downloaded ({getattr(error, 'reason', error)}). "
            f"Fetch {entry.url} elsewhere and save it as {path}, or pass a file with --model."
        ) from None
    return path


def _download_model(name: str, entry: CatalogEntry) -> bytes:
    content = bytearray()
    with (
        urllib.request.urlopen(entry.url, timeout=_SOCKET_TIMEOUT_SECONDS) as response,
        tqdm(desc=name, total=response.length, unit="B", unit_scale=True, disable=None) as bar,
    ):
        while len(content) < _MAX_DOWNLOAD_BYTES and (chunk := response.read(_CHUNK_BYTES)):
            content += chunk
            bar.update(len(chunk))
    if (sha256 := hashlib.sha256(content).hexdigest()) != entry.sha256:
        raise OSError(f"its SHA-256 is {sha256}; expected {entry.sha256}")
    return bytes(content)
