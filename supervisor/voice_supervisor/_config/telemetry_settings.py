"""These fields are part of `Settings`."""

import ipaddress
import re
from typing import Annotated

from pydantic import BaseModel, BeforeValidator

from .values import Switch, unquote

_HIGHEST_PORT = 65535


def _port(value: object) -> int:
    match = re.fullmatch(r":?(\d{1,5})", unquote(str(value)))
    if not match or not 0 < int(match[1]) <= _HIGHEST_PORT:
        raise ValueError(f"use a port number from 1 to {_HIGHEST_PORT}, such as 9464")
    return int(match[1])


def _host(value: object) -> str:
    text = unquote(str(value)).lower().removeprefix("[").removesuffix("]")
    try:
        return text if text == "localhost" else str(ipaddress.ip_address(text))
    except ValueError:
        raise ValueError("use an IP address with no port, such as 127.0.0.1") from None


class TelemetrySettings(BaseModel):
    metrics: Switch = False
    metrics_port: Annotated[int, BeforeValidator(_port)] | None = None
    listen_host: Annotated[str, BeforeValidator(_host)] | None = None
