"""Real processes for tests. Most need only `tests.support.tuckerbox.serve`, or the `api` fixture."""

import pytest

pytest.register_assert_rewrite("tests.support.client", "tests.support.stack")
