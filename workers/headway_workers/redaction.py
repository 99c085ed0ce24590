"""Redacts passwords, tokens and API keys from messages."""

import json
import os
import re
import shlex
from collections.abc import Callable, Iterator
from functools import lru_cache
from urllib.parse import quote, quote_plus, unquote

_MASK = "***"
_URL_CREDENTIALS = re.compile(r"(?<=://)\S*(?=@)|(?<=password=)[^&\s]+")
_URL_PASSWORD = re.compile(r"://(?P<user>[^:/]*):(?P<password>.+)@")
_QUERY_SECRET = re.compile(r"([?&][\w-]*(?:password|token|secret|signature|sig|key)=)([^&\s'\"]+)", re.IGNORECASE)

_SECRET_SUFFIX = re.compile(
    r"(TOKEN|PASSWORD|PASSWD|PASSPHRASE|SECRET|(API|ACCESS|SECRET|PRIVATE)_?KEY|_PASS|_PWD|CONNECTION_STRING)$"
)
_SECRET_WORD = re.compile(r"(^|_)(TOKENS?|PASSWORDS?|SECRETS?|KEYS?|PAT|AUTH)(_|$)")
_REFERENCE_SUFFIXES = ("_PATH", "_FILE", "_DIR", "_SOCK", "_ID", "_NAME", "_URL", "_URI")
_MIN_SECRET_LENGTH = 6  # masking every "1" or "true" would corrupt messages and protect nothing
_MIN_AMBIGUOUS_LENGTH = 16  # for names such as METRIC_KEY, whose short values are identifiers

_ENCODERS: tuple[Callable[[str], str], ...] = (
    lambda text: repr(text)[1:-1],
    lambda text: repr(text + '"')[1:-2],  # repr escapes ' only in a string that also contains "
    lambda text: ascii(text)[1:-1],
    lambda text: repr(os.fsencode(text))[2:-1],
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    lambda text: quote(os.fsencode(text)),
    lambda text: quote(os.fsencode(text), safe=""),
    lambda text: quote_plus(os.fsencode(text)),
    lambda text: shlex.quote(text + " ")[1:-2],
)
_MAX_ENCODING_DEPTH = 3  # for example, the repr of an exception that contains the repr of a JSON document


def is_secret_name(variable_name: str) -> bool:
    name = variable_name.upper()
    return bool(_SECRET_SUFFIX.search(name) or (_SECRET_WORD.search(name) and not name.endswith(_REFERENCE_SUFFIXES)))


def _find_secrets(name: str, value: str) -> Iterator[str]:
    """Yield the secrets in one environment variable: its value, or the password and the tokens of a URL."""
    if is_secret_name(name) and (_SECRET_SUFFIX.search(name.upper()) or len(value) >= _MIN_AMBIGUOUS_LENGTH):
        yield from (value.strip(), " ".join(value.split()))
        # Subprocess output is logged line by line, which splits a PEM key.
        yield from (line.strip() for line in value.splitlines() if len(line) >= _MIN_AMBIGUOUS_LENGTH)
    # In postgres:postgres@host the password is not a secret, and masking it would corrupt paths and commands.
    if (url := _URL_PASSWORD.search(value)) and url["password"] != url["user"]:
        yield from (url["password"], unquote(url["password"]))
    if "://" in value:
        for _, secret in _QUERY_SECRET.findall(value):
            yield from (secret, unquote(secret))


@lru_cache(maxsize=4096)
def _build_secret_variants(name: str, value: str) -> frozenset[str]:
    """Return the variable's secrets, both literal and escaped."""
    variants = {secret for secret in _find_secrets(name, value) if len(secret) >= _MIN_SECRET_LENGTH}
    for _ in range(_MAX_ENCODING_DEPTH):
        variants |= {encode(variant) for variant in variants for encode in _ENCODERS}
    return frozenset(variants)


def strip_url_credentials(text: str) -> str:
    """Return `text` without the user and password of any URL. Stored `mlflow_store` values use this format."""
    return _URL_CREDENTIALS.sub(_MASK, text)


def redact_secrets(text: str) -> str:
    """Return `text` without URL credentials, and without any secret of this process's environment."""
    variants = {variant for variable in os.environ.copy().items() for variant in _build_secret_variants(*variable)}
    for variant in sorted(variants, key=len, reverse=True):  # one secret may be a substring of another
        text = text.replace(variant, _MASK)
    return _QUERY_SECRET.sub(rf"\1{_MASK}", strip_url_credentials(text))
