"""These fields are part of `Settings`."""

from typing import Annotated

from pydantic import BaseModel, PlainSerializer, PlainValidator

from .store_url import StoreURL
from .values import Switch


class SharingSettings(BaseModel):
    health_url: Annotated[StoreURL, PlainValidator(StoreURL.parse), PlainSerializer(str)] = (
        StoreURL("memory://")
    )
    handoff_on_known_outage: Switch = True
