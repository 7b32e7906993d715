"""The properties of this device that decide which form of a model is fastest."""

import os
import platform
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_CPUINFO_PATH = Path("/proc/cpuinfo")
_FP16_FEATURES = frozenset({"asimdhp", "avx512_fp16"})
_SIMD_FEATURE_PREFIXES = (
    "asimd",
    "avx",
    "amx",
    "bf16",
    "f16c",
    "fma",
    "fphp",
    "i8mm",
    "sme",
    "sve",
)
_ARM_CORES = {"0xd03": "Cortex-A53", "0xd08": "Cortex-A72", "0xd0b": "Cortex-A76"}  # by part number
_MEMORY_STEP_MIB = 64  # the kernel's reservation varies between boots, and must not change the key


@dataclass(frozen=True)
class Hardware:
    """Part of the analysis cache's key, since an SD card may move to another board."""

    architecture: str
    board: str | None
    chip: str | None
    features: tuple[str, ...]  # the SIMD extensions
    memory_mib: int

    @property
    def has_fp16_arithmetic(self) -> bool:
        return not _FP16_FEATURES.isdisjoint(self.features)


def describe_hardware() -> Hardware:
    """Read the CPU's description from /proc/cpuinfo. Fields that it lacks are None or empty."""
    fields: dict[str, str] = {}
    with suppress(OSError):
        for line in _CPUINFO_PATH.read_text(errors="replace").splitlines():
            name, _, value = line.partition(":")
            fields.setdefault(name.strip(), value.strip())
    flags = fields.get("Features", fields.get("flags", "")).split()
    part = fields.get("CPU part")
    memory_mib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
    return Hardware(
        platform.machine(),
        fields.get("Model"),
        _ARM_CORES.get(part, f"Arm part {part}") if part else fields.get("model name"),
        tuple(sorted(flag for flag in flags if flag.startswith(_SIMD_FEATURE_PREFIXES))),
        round(memory_mib / _MEMORY_STEP_MIB) * _MEMORY_STEP_MIB,
    )
