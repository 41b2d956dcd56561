"""`rke2 token`, `rke2 certificate` and `rke2 secrets-encrypt`. They read no config file."""

import json
import os
import time
from pathlib import Path

from . import pki, tokens
from .config import parse_flags
from .host import DATA, FatalError, Json, log
from .tokens import Token

TOKEN_PATH = "/v1-rke2/token"
STATUS_PATH = "/v1-rke2/encrypt/status"
ROTATE_KEYS_PATH = "/v1-rke2/encrypt/config"


def options(words: list[str], *known: str) -> dict[str, str]:
    flags, arguments = parse_flags(words)
    if unknown := [*arguments, *(f"--{flag}" for flag in flags.keys() - set(known))]:
        raise FatalError(f"{unknown[0]} is not in the stand-in")
    return {flag: values[-1] for flag, values in flags.items()}


def ask(given: dict[str, str], method: str, path: str, body: Json | None = None) -> Json:
    text = given.get("token") or os.environ.get("RKE2_TOKEN") or tokens.SERVER.read_text().strip()
    supervisor, _ = Token.parse(text, "server").connect("https://127.0.0.1:9345")
    supervisor.timeout = 70
    return supervisor.call(method, path, body)


def rotate_token(words: list[str]) -> None:
    given = options(words, "token", "new-token")
    ask(given, "PUT", TOKEN_PATH, {"newToken": given.get("new-token", "")})
    print("Token rotated, restart rke2 nodes with new token")


def rotate_keys(words: list[str]) -> None:
    ask(options(words, "token"), "PUT", ROTATE_KEYS_PATH)
    print("keys rotated, reencryption started")


def encryption_status(words: list[str]) -> None:
    given = options(words, "token", "output", "o")
    status = ask(given, "GET", STATUS_PATH)
    if given.get("output", given.get("o")) == "json":
        print(json.dumps(status, indent="\t"))
        return
    print("Encryption Status: Enabled")
    print(f"Current Rotation Stage: {status['stage']}")
    print(f"Server Encryption Hashes: {status.get('hasherror', 'All hashes match')}\n")
    print("Active  Key Type  Name\n------  --------  ----")
    for key in (status["activekey"], *status.get("inactivekeys", [])):
        print(" {:7}{:10}{}".format("*" if key == status["activekey"] else "", *key.split()))


def leaves() -> list[Path]:
    return [path for path in pki.LEAVES if path.exists()]


def rotate_certificates(words: list[str]) -> None:
    """Only moves them aside: the next start makes new ones."""
    options(words)
    backup = DATA / ("server" if pki.TLS.exists() else "agent") / f"tls-{int(time.time())}"
    for certificate in leaves():
        for path in (certificate, pki.key_of(certificate)):
            backup.mkdir(0o700, exist_ok=True)
            path.rename(backup / path.name)
    log(
        "info",
        f"Successfully backed up certificates to {backup}, "
        "please restart rke2 server or agent to rotate certificates",
    )


def check_certificates(words: list[str]) -> None:
    if options(words, "output").get("output") != "table":
        raise FatalError("only --output table is in the stand-in")
    print("FILENAME SUBJECT EXPIRES STATUS")
    for path in leaves():
        certificate = pki.load(path)
        end = certificate.not_valid_after_utc
        left = end.timestamp() - time.time()
        status = "EXPIRED" if left < 0 else "WARNING" if left < pki.RENEWAL_SECONDS else "OK"
        print(path.name, certificate.subject.rfc4514_string(), f"{end:%b %d, %Y %H:%M UTC}", status)
