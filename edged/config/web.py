"""The `web` section."""

from typing import Self

from pydantic import Field, IPvAnyAddress, SecretStr, field_validator, model_validator

from edged.config.values import FieldValidationError, Section

_MIN_TOKEN_LENGTH = 16


class WebConfig(Section):
    enabled: bool = Field(False, description="Serve the web UI, `/healthz` and `/metrics`.")
    host: IPvAnyAddress = Field(
        "127.0.0.1",
        validate_default=True,
        description="The address to listen on. Any address but loopback requires a token.",
    )
    port: int = Field(8080, ge=0, le=65535, description="0 selects any free port.")
    token: SecretStr | None = Field(None, description="The bearer token that the web UI requires.")

    @field_validator("host", mode="before")
    @classmethod
    def _resolve_localhost(cls, host: object) -> object:
        return "127.0.0.1" if str(host).lower() == "localhost" else host

    @model_validator(mode="after")
    def _validate_token(self) -> Self:
        token = self.token.get_secret_value() if self.token is not None else None
        if token is None and (self.host.is_loopback or not self.enabled):
            return self
        if (
            not token
            or len(token) < _MIN_TOKEN_LENGTH
            or not token.isascii()
            or not token.isprintable()
        ):
            raise FieldValidationError(
                "token",
                f"expected at least {_MIN_TOKEN_LENGTH} ASCII characters, or any client could view "
                "the cameras. Generate them with: openssl rand -hex 16",
            )
        return self
