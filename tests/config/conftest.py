import pytest

from edged.config.loader import parse_assignment, read_raw_config, validate_config
from edged.core.errors import PermanentError


@pytest.fixture
def load_text(tmp_path):
    def load(text, *assignments):
        path = tmp_path / "edged.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return validate_config(read_raw_config(path, list(map(parse_assignment, assignments))))

    return load


@pytest.fixture
def get_load_error(load_text, tmp_path):
    def get_error(text, *assignments):
        with pytest.raises(PermanentError) as caught:
            load_text(text, *assignments)
        return str(caught.value).replace(f"{tmp_path}/", "")

    return get_error
