"""Parses the `HEALTH_URL` setting, the address of the store in which calls share provider health.

The address may hold a password, so it is kept in a type that does not print one.
"""

from __future__ import annotations

from urllib.parse import parse_qsl, unquote, urlsplit

from pydantic import SecretStr

from voice_supervisor._base import urls
from voice_supervisor._base.entry_points import installed
from voice_supervisor._base.secrets import MASK

from . import values


class StoreURL(SecretStr):
    """A health store's URL, which prints without its credentials and its query.

    `get_secret_value()` returns the whole URL.
    """

    @classmethod
    def parse(cls, value: object) -> StoreURL:
        """Parse a URL. A `ValueError` says what to type, and never repeats the value."""
        scheme, separator, rest = values.text_of(value).partition("://")
        scheme = scheme.lower()
        if not separator or (scheme != "memory" and scheme not in installed("health_stores")):
            raise ValueError(
                "use memory://, sqlite:///path/to/file, redis://host:6379/0 or rediss://host:6379/0"
            )

        if scheme == "memory":
            if rest.strip("/"):
                raise ValueError("write memory:// with nothing after it")
        elif scheme == "sqlite":
            if not rest.startswith("/") or rest.endswith(("/", ":memory:")):
                raise ValueError("name a file after three slashes, as in sqlite:///data/health.db")
        else:
            _check_server_address(scheme, rest)
        return cls(f"{scheme}://{rest}")

    @property
    def scheme(self) -> str:
        """The kind of store, such as `redis`."""
        return self.get_secret_value().partition(":")[0]

    @property
    def is_shared(self) -> bool:
        """Whether other processes can see the store, which is true of all but `memory://`."""
        return self.scheme != "memory"

    def mask_password_in(self, text: str) -> str:
        """Return the text, such as a client's error message, with this URL's password masked."""
        if self.scheme == "sqlite":
            return text

        parts = urlsplit(self.get_secret_value())
        passwords = [value for name, value in parse_qsl(parts.query) if "password" in name]
        # Without a colon, what stands before the @ is more often a password than a user.
        if password := parts.password or parts.username:
            passwords += [password, unquote(password)]

        # The longest goes first, in case it contains one of the others.
        for password in sorted(passwords, key=len, reverse=True):
            text = text.replace(password, MASK)
        return text

    def __str__(self) -> str:
        if self.scheme in ("memory", "sqlite"):
            return self.get_secret_value()
        return urls.masked(self.get_secret_value().partition("#")[0])

    def __repr__(self) -> str:
        return repr(str(self))


def _check_server_address(scheme: str, rest: str) -> None:
    parts = urls.split(f"{scheme}://{rest}", [scheme])
    # An @ after the host means that an unescaped character in the password ended the host early.
    if not parts or "@" in parts.path + parts.query + parts.fragment:
        raise ValueError(
            "check the host and port, and percent-encode any / ? # [ or ] in the password"
        )

    database = parts.path.strip("/")
    if parts.scheme in ("redis", "rediss") and database and not database.isdecimal():
        raise ValueError("end with a database number, as in redis://host:6379/0")
