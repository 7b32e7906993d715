"""The `mqtt` section."""

import re
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, SecretStr, field_validator, model_validator

from edged.config.values import (
    FieldValidationError,
    FilePath,
    Name,
    Section,
    TopicPrefix,
    parse_switch,
)

_HOST_NAME_PATTERN = r"([\w-]{1,63}\.)*[\w-]{1,63}\.?"
_IPV6_PATTERN = r"[\da-fA-F]*:[\da-fA-F]*:[\w:.%]*"


class TlsConfig(Section):
    """Certificates for the broker connection."""

    ca: FilePath | None = Field(None, description="Default: the system's CA certificates.")
    cert: FilePath | None = Field(None, description="This device's client certificate.")
    key: FilePath | None = Field(None, description="Its private key, unless `cert` contains it.")

    @model_validator(mode="after")
    def _validate_key_pair(self) -> Self:
        if self.key and not self.cert:
            raise FieldValidationError("key", "a key requires its certificate: set cert too.")
        return self


class MqttConfig(Section):
    """The broker connection, and what is published to it."""

    host: str = Field("localhost", description="The broker's host name or IP address.")
    port: int | None = Field(None, ge=1, le=65535, description="Default: 1883, or 8883 with TLS.")
    username: str | None = Field(None, description="Default: no authentication.")
    password: SecretStr | None = Field(None, description="Put it in single quotes.")
    password_file: FilePath | None = Field(None, description="A file that contains the password.")
    tls: Annotated[TlsConfig | None, BeforeValidator(parse_switch)] = Field(
        None, description="true, or a section."
    )
    protocol: Literal["auto", "3.1.1"] = Field(
        "auto", description="auto uses MQTT 5, or 3.1.1 if the broker does not support 5."
    )
    prefix: TopicPrefix = Field("edged", description="Topics start with `<prefix>/<name>/`.")
    client_id: Name | None = Field(
        None, description="For brokers that require a fixed one. Default: random at each start."
    )
    homeassistant: bool = Field(False, description="Publish Home Assistant discovery messages.")
    tuning: bool = Field(
        False, description="true lets any client of the broker change thresholds through `set`."
    )
    discovery_prefix: TopicPrefix = Field("homeassistant", description="As set in Home Assistant.")
    outbox_megabytes: float = Field(
        50, gt=0, le=1000, description="Above this size, the oldest unsent events are dropped."
    )
    stats_interval: float = Field(10, ge=0.1, description="Seconds between `stats` messages.")

    @field_validator("host")
    @classmethod
    def _validate_host(cls, host: str) -> str:
        if not re.fullmatch(f"{_HOST_NAME_PATTERN}|{_IPV6_PATTERN}", host):
            raise ValueError(
                "expected only a host name or IP address; port, username and tls are separate keys."
            )
        return host

    @model_validator(mode="after")
    def _validate_credentials(self) -> Self:
        if self.password and self.password_file:
            raise FieldValidationError("password_file", "set either this or password, not both.")
        if (self.password or self.password_file) and not self.username:
            raise FieldValidationError("username", "MQTT sends a password only with a username.")
        return self

    @property
    def address(self) -> tuple[str, int]:
        """The host, and the effective port."""
        return self.host, self.port or (8883 if self.tls else 1883)
