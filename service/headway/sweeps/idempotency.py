"""Encodes the `Idempotency-Key` header so that the Python client and curl produce the same key."""

import re
from urllib.parse import quote

_INVALID_IN_HEADER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]|\A[ \t]|[ \t]\Z")


def encode_key_header(key: str) -> bytes:
    """Return `key` as UTF-8. Only the characters that HTTP cannot transmit are percent-encoded."""
    return _INVALID_IN_HEADER.sub(lambda match: quote(match[0]), key).encode()


def decode_key_header(header: str) -> str:
    """Return the key in a header value that Starlette has decoded as Latin-1."""
    try:
        return header.encode("latin-1").decode()
    except UnicodeError:  # Python's http.client and browsers send Latin-1
        return header


def list_stored_encodings(key: str | None) -> list[str]:
    """Return the values under which `key` may be stored. Version 0.1.0 stored the header without decoding it."""
    return [key, quote(key), key.encode().decode("latin-1")] if key else []
