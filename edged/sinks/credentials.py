"""The broker's password and certificates. They are read at each connection, to allow renewal."""

import ssl

from edged.config.mqtt import MqttConfig
from edged.core.errors import ConfigKeyError, InputFileError
from edged.utils.passwords import read_password_file


def read_password(config: MqttConfig) -> str | None:
    """Return the password from `password` or `password_file`. Raises ConfigKeyError."""
    if config.password_file is None:
        return config.password.get_secret_value() if config.password else None
    try:
        return read_password_file(config.password_file)
    except InputFileError as error:
        raise ConfigKeyError(("mqtt", "password_file"), str(error)) from None


def create_tls_context(config: MqttConfig) -> ssl.SSLContext | None:
    """Load the certificates of `config.tls`, or return None without TLS. Raises ConfigKeyError."""
    if (tls := config.tls) is None:
        return None
    context, key = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), "ca"
    try:
        if tls.ca:
            context.load_verify_locations(tls.ca)
        else:
            context.load_default_certs()
        if tls.cert:
            key = "cert"
            context.load_cert_chain(tls.cert, tls.key, password=b"")  # never prompt for one
    except ssl.SSLError:
        key_hint = ", with a matching key that has no passphrase" if key == "cert" else ""
        problem = f"expected a PEM certificate{key_hint}."
        raise ConfigKeyError(("mqtt", "tls", key), problem) from None
    except OSError as error:
        subject = "the certificate or its key" if key == "cert" else "the file"
        problem = f"{subject} cannot be read: {error.strerror}."
        raise ConfigKeyError(("mqtt", "tls", key), problem) from None
    return context
