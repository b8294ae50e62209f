"""The address of a shared frontier."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from shadowfs.errors import InvalidValue

_FORM = "etcd://[USER:PASSWORD@]HOST:PORT[,HOST:PORT...]/PREFIX, or etcds:// for TLS"
_FILES = ("ca", "cert", "key")


@dataclass(frozen=True)
class Address:
    endpoints: tuple[tuple[str, int], ...]
    prefix: str
    tls: bool
    ttl: int
    ca: str | None = None
    cert: str | None = None
    key: str | None = None
    user: str | None = None
    password: str = field(default="", repr=False)

    def __str__(self) -> str:
        return ",".join(f"[{h}]:{p}" if ":" in h else f"{h}:{p}" for h, p in self.endpoints)


def parse(given: object) -> Address:
    """Parse an etcd URL. No error repeats it, since it may hold a password."""
    scheme, found, rest = given.partition("://") if isinstance(given, str) else ("", "", "")
    if not found or scheme not in ("etcd", "etcds"):
        raise InvalidValue(f"the frontier must be {_FORM}")
    if re.search(r"[/?].*@", rest, re.DOTALL):
        # Read any further, and part of a password would be taken for a host or an option.
        raise InvalidValue(
            "the frontier has an @ after a / or ?. In a user or password write those two as %2F "
            "and %3F; in a prefix or a file's name write @ as %40"
        )
    rest, _, query = rest.partition("?")
    location, _, prefix = rest.partition("/")
    if "://" in rest:
        raise InvalidValue(f"the frontier has more than one scheme; it must be {_FORM}")
    # A typo here would not fail, but silently isolate this host under a prefix of its own.
    if stray := re.search(r"[\s,&#=;]", prefix):
        raise InvalidValue(
            f"the frontier's prefix has {stray[0]!r} in it. List all hosts before the one /PREFIX, "
            f"and options after a ?; if it is meant, write it as {quote(stray[0])}"
        )
    credentials, _, hosts = location.rpartition("@")
    user, _, password = credentials.partition(":")
    if password and not user:
        raise InvalidValue(f"the frontier has a password but no user; it must be {_FORM}")
    options = dict(pairs := parse_qsl(query.replace("+", "%2B"), keep_blank_values=True))
    if len(options) < len(pairs):
        raise InvalidValue("the frontier has an option twice; give each once")
    if unknown := options.keys() - {*_FILES, "ttl"}:
        raise InvalidValue(f"the frontier has no option {min(unknown)}; use ca, cert, key or ttl")
    for name in _FILES:
        if name in options and not os.path.isfile(options[name]):
            raise InvalidValue(f"the frontier's {name} file {options[name]!r} does not exist")
    if ("cert" in options) != ("key" in options):
        raise InvalidValue("the frontier's cert and key go together")
    ttl = options.pop("ttl", "10")
    if not (re.fullmatch("[0-9]{1,5}", ttl) and 2 <= int(ttl) <= 86400):
        raise InvalidValue(f"the frontier's ttl must be 2 to 86400 whole seconds, not {ttl!r}")
    files = {name: os.path.abspath(path) for name, path in options.items()}
    if files:
        _check_pem(files)
    return Address(
        tuple(map(_endpoint, hosts.split(","))),
        f"/{unquote(prefix).strip('/') or 'shadowfs'}/",
        scheme == "etcds" or bool(files),
        int(ttl),
        user=unquote(user) or None,
        password=unquote(password) or os.environ.get("SHADOWFS_ETCD_PASSWORD", ""),
        **files,
    )


def _check_pem(files: dict[str, str]) -> None:
    import ssl

    context, what = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), "ca must be a PEM certificate"
    try:
        if "ca" in files:
            context.load_verify_locations(files["ca"])
        what = "cert and key must be a PEM certificate and its unencrypted key"
        if "cert" in files:
            context.load_cert_chain(files["cert"], files["key"], "")  # None would prompt.
    except OSError as error:
        raise InvalidValue(f"the frontier's {what} ({error.strerror})") from None


def _endpoint(text: str) -> tuple[str, int]:
    with suppress(ValueError):
        parts = urlsplit(f"//{text}")
        if parts.hostname and parts.port != 0 and re.fullmatch(r"[\w.:%\[\]-]*[\w.\]]", text):
            return parts.hostname, parts.port or 2379
    raise InvalidValue(f"the frontier has a bad host or port; it must be {_FORM}")
