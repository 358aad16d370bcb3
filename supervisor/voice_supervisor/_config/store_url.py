"""A store's address, which may hold a password."""

from __future__ import annotations

from urllib.parse import parse_qsl, unquote, urlsplit

from pydantic import SecretStr

from voice_supervisor._base import urls
from voice_supervisor._base.entry_points import installed
from voice_supervisor._base.secrets import MASK

from . import values

_FORMS = "use memory://, sqlite:///path/to/file, redis://host:6379/0 or rediss://host:6379/0"
_ESCAPE = "check the host and port, and percent-encode any / ? # [ or ] in the password"


class StoreURL(SecretStr):
    """Prints without its credentials and its query. `get_secret_value()` is the whole of it."""

    @classmethod
    def parse(cls, value: object) -> StoreURL:
        """An error says what to type, and never repeats the value."""
        scheme, separator, rest = values.text_of(value).partition("://")
        scheme = scheme.lower()
        if not separator or (scheme != "memory" and scheme not in installed("health_stores")):
            raise ValueError(_FORMS)
        if scheme == "memory":
            if rest.strip("/"):
                raise ValueError("write memory:// with nothing after it")
        elif scheme == "sqlite":
            if not rest.startswith("/") or rest.endswith(("/", ":memory:")):
                raise ValueError("name a file after three slashes, as in sqlite:///data/health.db")
        else:
            _check_server(scheme, rest)
        return cls(f"{scheme}://{rest}")

    @property
    def scheme(self) -> str:
        return self.get_secret_value().partition(":")[0]

    @property
    def is_shared(self) -> bool:
        return self.scheme != "memory"

    def hide_in(self, text: str) -> str:
        if self.scheme == "sqlite":
            return text
        parts = urlsplit(self.get_secret_value())
        secrets = [value for name, value in parse_qsl(parts.query) if "password" in name]
        # Without a colon, what stands before the @ is more often a password than a user.
        if secret := parts.password or parts.username:
            secrets += [secret, unquote(secret)]
        for secret in sorted(secrets, key=len, reverse=True):
            text = text.replace(secret, MASK)
        return text

    def __str__(self) -> str:
        if self.scheme in ("memory", "sqlite"):
            return self.get_secret_value()
        return urls.masked(self.get_secret_value().partition("#")[0])

    def __repr__(self) -> str:
        return repr(str(self))


def _check_server(scheme: str, rest: str) -> None:
    parts = urls.split(f"{scheme}://{rest}", [scheme])
    if not parts or "@" in parts.path + parts.query + parts.fragment:
        raise ValueError(_ESCAPE)
    database = parts.path.strip("/")
    if parts.scheme in ("redis", "rediss") and database and not database.isdecimal():
        raise ValueError("end with a database number, as in redis://host:6379/0")
