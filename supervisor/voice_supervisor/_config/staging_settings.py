"""These fields are part of `Settings`."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator

from .fault_rules import Rule, parse_rules


class StagingSettings(BaseModel):
    faults: Annotated[tuple[Rule, ...], BeforeValidator(parse_rules)] = ()
