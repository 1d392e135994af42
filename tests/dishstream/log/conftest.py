from contextlib import closing

import pytest

from dishstream.deployment import open_log


@pytest.fixture
def log(settings):
    with closing(open_log(settings)) as log:
        yield log
