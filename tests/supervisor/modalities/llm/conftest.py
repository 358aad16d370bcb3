import logging

import pytest


@pytest.fixture
def logged(caplog):
    """The named fields of each log event of one name."""
    caplog.set_level(logging.INFO, "voice_supervisor")
    return lambda event, *fields: [
        tuple(getattr(record, field) for field in fields)
        for record in caplog.records
        if record.msg == event
    ]
