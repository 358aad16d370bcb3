"""These fields are part of `Settings`."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, SecretStr, ValidationInfo, field_validator

from . import addresses
from .values import Duration, Switch

_Phone = Annotated[str, BeforeValidator(addresses.phone)]
_NEEDED_BY = {"dial_trunk_id": "dial_to", "webhook_secret": "webhook_url"}


class HandoffSettings(BaseModel):
    webhook_url: Annotated[SecretStr, BeforeValidator(addresses.webhook_url)] | None = None
    webhook_secret: Annotated[SecretStr, BeforeValidator(addresses.webhook_secret)] | None = None
    webhook_transcript: Switch = False
    webhook_timeout: Duration = addresses.WEBHOOK_TIMEOUT
    transfer_to: _Phone | None = None
    dial_to: _Phone | None = None
    dial_trunk_id: Annotated[str, BeforeValidator(addresses.trunk_id)] | None = None
    ring_timeout: Duration = addresses.RING_TIMEOUT
    tell_client: Switch = False

    @field_validator(*_NEEDED_BY)
    @classmethod
    def _is_set_if_needed(cls, value: object, info: ValidationInfo) -> object:
        if value is None and info.data.get(other := _NEEDED_BY[str(info.field_name)]):
            raise ValueError(f"set this too, since {other.upper()} needs it")
        return value
