"""Where a handoff goes, as people type it. An error gives the fix and never repeats the value."""

import base64
import ipaddress
import re
import unicodedata
from urllib.parse import SplitResult
from urllib.parse import unquote as percent_decode

from pydantic import SecretStr

from voice_supervisor._base import secrets, urls

from .values import text_of

RING_TIMEOUT = 30.0
WEBHOOK_TIMEOUT = 5.0

_E164 = re.compile(r"\+(1[0-9]{10}|[2-9][0-9]{6,14})")  # every +1 number is the same length
_SIP = re.compile(
    r"(?P<scheme>sips?):(?P<user>[\w.!~*'+%-]+)@(?P<host>[a-z0-9][a-z0-9.-]*|\[[0-9a-f:.]+\])"
    r"(:[0-9]{1,5})?(;[\w.=+%-]+)*",
    re.ASCII | re.IGNORECASE,
)
_SECRET_PREFIX = "whsec_"
_SHORTEST_SECRET = 16


def phone(value: object) -> str:
    """A `tel:` URI with an E.164 number, or a SIP URI."""
    # A number copied from a contact card brings invisible direction marks with it.
    text = "".join(c for c in text_of(value) if unicodedata.category(c) != "Cf")
    text = unicodedata.normalize("NFKC", text).strip().removeprefix("<").removesuffix(">")
    if text.lower().startswith(("sip:", "sips:")) or "@" in text:
        if not (match := _SIP.fullmatch(text) or _SIP.fullmatch(f"sip:{text}")):
            raise ValueError("write a SIP address as sip:user@host")
        return match["scheme"].lower() + match.string[match.end("scheme") :]

    text = percent_decode(re.sub(r"(?i)^tel:", "", text))
    text = re.sub(r"\(\s*0\s*\)", "", text)  # as in +44 (0)20: dialled only from inside the country
    number = re.sub(r"[\s()./\u2010-\u2015\u2212-]", "", text)
    if not _E164.fullmatch(number):
        raise ValueError(
            "write one number with + and its country code, such as +1 555 555 0100, "
            "or an extension as sip:201@host"
        )
    return f"tel:{number}"


def callee(address: str) -> str:
    """The number or SIP user. LiveKit refuses to dial a whole URI: the trunk names the host."""
    return address.partition(":")[2].partition("@")[0]


def trunk_id(value: object) -> str:
    if not re.fullmatch(r"ST_\w+", text := text_of(value), re.ASCII):
        raise ValueError("give the id of an outbound SIP trunk, which begins with ST_")
    return text


def webhook_url(value: object) -> SecretStr:
    """Kept as a secret, since many services put a token in the address."""
    text = text_of(value)
    url = urls.split(text, ("http", "https"))
    if not url or not _can_be_posted_to(url) or re.search(r"[\s\0-\x1f]", text):
        raise ValueError("use a whole address, such as https://example.com/incidents")
    secrets.remember([text, url.password or ""])
    return SecretStr(text)


def _can_be_posted_to(url: SplitResult) -> bool:
    """False for what aiohttp would refuse only when the time came."""
    host = url.hostname or ""
    user, password = (percent_decode(part or "") for part in (url.username, url.password))
    try:
        if host.replace(".", "").isdigit():
            ipaddress.IPv4Address(host)
        host.encode("idna")
        (user + password).encode("latin-1")
    except ValueError:
        return False
    return ":" not in user and "\\" not in url.netloc


def webhook_secret(value: object) -> SecretStr:
    secret = SecretStr(text := text_of(value))
    try:
        is_long_enough = len(signing_key(secret)) >= _SHORTEST_SECRET
    except ValueError:
        is_long_enough = False
    if not is_long_enough:
        raise ValueError(f"use {_SECRET_PREFIX} and then the output of `openssl rand -base64 32`")
    secrets.remember([text, text.removeprefix(_SECRET_PREFIX)])
    return secret


def signing_key(secret: SecretStr) -> bytes:
    encoded = secret.get_secret_value().removeprefix(_SECRET_PREFIX).rstrip("=")
    return base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
