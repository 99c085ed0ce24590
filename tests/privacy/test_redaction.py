"""Redaction of secrets in messages."""

import json
import os
import shlex
from urllib.parse import quote, quote_plus

import pytest

from headway_workers.redaction import redact_secrets

PASSWORD = "left\\'é /@\"right"
ENCODERS = {
    "literal": str,
    "repr": repr,
    "ascii": ascii,
    "bytes": lambda text: repr(text.encode()),
    "json": json.dumps,
    "json_utf8": lambda text: json.dumps(text, ensure_ascii=False),
    "url": quote,
    "form_urlencoded": quote_plus,
    "shell": shlex.quote,
    "nested": lambda text: repr(KeyError(repr(json.dumps({"password": text})))),
}


@pytest.mark.parametrize("encoding", ENCODERS)
@pytest.mark.parametrize(
    "variable", [("LAB_PASSWORD", PASSWORD), ("LAB_DATABASE", f"mysql://ada:{quote(PASSWORD, safe='')}@db/lab")]
)
def test_password_is_redacted_in_every_encoding(monkeypatch, encoding, variable):
    monkeypatch.setenv(*variable)
    message = redact_secrets(f"rejected {ENCODERS[encoding](PASSWORD)} again")
    assert message.startswith("rejected ")
    assert message.endswith(" again")
    assert "left" not in message
    assert "right" not in message


@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        ("WANDB_API_KEY", "0a1b2c3d", True),
        ("comet_apikey", "0a1b2c3d", True),
        ("HF_TOKEN", "hf_abcdef", True),
        ("MYSQL_PWD", "hunter22", True),
        ("AZURE_STORAGE_KEY", "0123456789abcdef==", True),
        ("SECRET_KEY_BASE", "0123456789abcdef", True),
        ("METRIC_KEY", "val_accuracy", False),
        ("MAX_TOKENS", "100000", False),
        ("AWS_ACCESS_KEY_ID", "headway", False),
        ("HF_TOKEN_PATH", "/home/ada/.cache/huggingface/token", False),
        ("TOKENIZERS_PARALLELISM", "disabled-for-forks", False),
        ("PWD", "/home/ada/project", False),
        ("LAB_TOKEN", "true", False),
    ],
)
def test_variable_name_determines_redaction(monkeypatch, name, value, is_secret):
    monkeypatch.setenv(name, value)
    assert redact_secrets(f"got {value}") == f"got {'***' if is_secret else value}"


def test_secret_with_secret_substring_is_redacted_completely(monkeypatch):
    monkeypatch.setenv("A_TOKEN", "sesame")
    monkeypatch.setenv("B_TOKEN", "open-sesame-street")
    assert redact_secrets("open-sesame-street") == "***"


def test_each_line_of_multiline_key_is_redacted(monkeypatch):
    monkeypatch.setenv("LAB_PRIVATE_KEY", f"{'A' * 64}\n{'B' * 64}\n")
    assert redact_secrets(f"line 2: {'B' * 64}") == "line 2: ***"


def test_only_signature_of_signed_url_is_redacted():
    assert redact_secrets("GET https://host/a?part=1&X-Amz-Signature=f00d 403") == (
        "GET https://host/a?part=1&X-Amz-Signature=*** 403"
    )


def test_password_equal_to_user_name_is_redacted_only_in_its_url(monkeypatch):
    monkeypatch.setenv("HEADWAY_DATABASE_URL", "postgresql://headway:headway@db/x")
    message = f"{os.environ['HEADWAY_DATABASE_URL']} failed; run headway resume"
    assert redact_secrets(message) == "postgresql://***@db/x failed; run headway resume"
