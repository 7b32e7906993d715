"""Rejects files whose custom operators need another accelerator or runtime."""

from collections.abc import Iterable

from edged.core.errors import ModelError

_ACCELERATORS_BY_OPERATOR = {"ethos-u": "an Arm Ethos-U", "NeutronGraph": "an NXP Neutron"}


def validate_operators(operator_names: Iterable[str]) -> None:
    """Raise ModelError for an operator that neither the CPU nor an Edge TPU can run."""
    for name in operator_names:
        if accelerator := _ACCELERATORS_BY_OPERATOR.get(name):
            raise ModelError(
                f"it is compiled for {accelerator} accelerator; use the uncompiled file."
            )
        if name.startswith("Flex"):
            raise ModelError(
                f"it needs TensorFlow's Flex operators ({name}); "
                "re-export it with TFLite's built-in operators only."
            )
