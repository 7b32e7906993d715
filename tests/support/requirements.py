import os

import pytest


def skip_unless(condition, reason):
    """Skip the test if `condition` is false. In CI, where nothing may be missing, fail it."""
    if not condition:
        (pytest.fail if os.environ.get("EDGED_REQUIRE_ALL") else pytest.skip)(reason)
