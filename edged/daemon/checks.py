"""Validation of a config that needs the file system, but starts nothing."""

from pathlib import Path

from edged.config.locations import MultipleKeyError
from edged.config.schema import Config
from edged.core.errors import ConfigKeyError, InputFileError
from edged.sinks.credentials import create_tls_context, read_password
from edged.sources.factory import is_file_source
from edged.utils.passwords import read_password_file


def validate_source_paths(config: Config) -> None:
    """Raise ConfigKeyError for the sources that are missing files or directories."""
    errors = []
    for name, camera in config.cameras.items():
        try:
            if is_file_source(camera.source):
                Path(camera.source).stat()
        except OSError as error:
            problem = f"{camera.source} cannot be read: {error.strerror}."
            errors.append(ConfigKeyError(("cameras", name, "source"), problem))
    if errors:
        raise MultipleKeyError(errors)


def validate_credentials(config: Config) -> None:
    """Raise ConfigKeyError if a password file or a TLS file is unusable."""
    read_password(config.mqtt)
    create_tls_context(config.mqtt)
    for name, camera in config.cameras.items():
        try:
            if camera.password_file:
                read_password_file(camera.password_file)
        except InputFileError as error:
            raise ConfigKeyError(("cameras", name, "password_file"), str(error)) from None


def validate_for_running(config: Config) -> None:
    """Raise ConfigKeyError if the daemon cannot start with `config`."""
    if not config.cameras:
        raise ConfigKeyError(("cameras",), "there is no camera. Add one here, or pass --source.")
    validate_credentials(config)
