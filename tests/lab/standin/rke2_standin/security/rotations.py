"""`rke2 certificate` and `rke2 secrets-encrypt`. They read no config file."""

import time

from ..common.host import DATA, log
from . import pki, tokens

STATUS_PATH = "/v1-rke2/encrypt/status"
ROTATE_KEYS_PATH = "/v1-rke2/encrypt/config"


def rotate_keys() -> None:
    tokens.local_supervisor(timeout=70).call("PUT", ROTATE_KEYS_PATH)
    log("info", "The Secrets are encrypted with a new key")


def encryption_status() -> None:
    status = tokens.local_supervisor(timeout=10).call("GET", STATUS_PATH)
    print("Encryption Status: Enabled")
    print(f"Current Rotation Stage: {status['stage']}")
    print(f"Server Encryption Hashes: {status['hashes']}")


def rotate_certificates() -> None:
    """Only moves the certificates aside: the next start makes new ones."""
    backup = DATA / ("server" if pki.TLS.exists() else "agent") / f"tls-{int(time.time())}"
    for certificate in pki.LEAVES:
        if certificate.exists():
            backup.mkdir(0o700, exist_ok=True)
            for path in (certificate, pki.key_of(certificate)):
                path.rename(backup / path.name)
    log("info", f"The certificates were moved to {backup}")
