"""The files that all servers share. etcd keeps them, encrypted with the token."""

import json
import os
from base64 import urlsafe_b64encode
from hashlib import sha256
from pathlib import Path

from cryptography.fernet import Fernet

from ..common.host import DATA, FatalError, Json, write
from ..security import encryption, pki
from ..security.tokens import Token
from . import etcd

PREFIX = "/bootstrap/"
PASSWORDS = DATA / "server/cred/passwd"
FILES = (*pki.SHARED, PASSWORDS, encryption.CONFIG, encryption.STATE)
CLOCK_SKEW_SECONDS = 3


def from_disk() -> Json:
    return {str(path): {"text": path.read_text(), "time": path.stat().st_mtime} for path in FILES}


def to_disk(files: Json, *, overwrite_newer: bool = False) -> None:
    changed = {
        path: file
        for path, file in ((Path(name), file) for name, file in files.items())
        if not path.exists() or path.read_text() != file["text"]
    }
    newer = [
        str(path)
        for path, file in changed.items()
        if path.exists() and path.stat().st_mtime > file["time"] + CLOCK_SKEW_SECONDS
    ]
    if newer and not overwrite_newer:
        raise FatalError(
            f"{', '.join(newer)} newer than datastore and could cause a cluster outage. "
            "Remove the file(s) from disk and restart to be recreated from datastore."
        )
    for path, file in changed.items():
        write(path, file["text"], 0o644 if path.suffix == ".crt" else 0o600)
        os.utime(path, (file["time"], file["time"]))


def cipher(token: Token) -> Fernet:
    return Fernet(urlsafe_b64encode(sha256(token.password.encode()).digest()))


def load(token: Token, url: str = etcd.LOCAL) -> Json | None:
    lines = etcd.control("get", "--prefix", PREFIX, url=url).split()
    stored = dict(zip(lines[::2], lines[1::2], strict=True))
    if not stored:
        return None
    if PREFIX + token.digest not in stored:
        raise FatalError("bootstrap data already found and encrypted with different token")
    files: Json = json.loads(cipher(token).decrypt(stored[PREFIX + token.digest]))
    return files


def save(token: Token) -> None:
    sealed = cipher(token).encrypt(json.dumps(from_disk()).encode()).decode()
    etcd.control("put", PREFIX + token.digest, stdin=sealed)


def note_passwords(server: Token, agent: Token) -> None:
    text = "".join(f"{t.password},{t.user},{t.user}\n" for t in (agent, server))
    if not PASSWORDS.exists() or PASSWORDS.read_text() != text:
        write(PASSWORDS, text)


def reconcile(server: Token, agent: Token) -> None:
    """The first server writes its files to etcd. From then on, etcd's copy wins.

    As in RKE2, a start with other tokens than etcd's leaves a file that stops the next start.
    """
    try:
        files = load(server)
    except FatalError:
        note_passwords(server, agent)
        PASSWORDS.touch()
        raise
    to_disk(files or {})
    note_passwords(server, agent)
    if not files:
        save(server)


def rotate(old: Token, new: Token, agent: Token) -> None:
    try:
        load(old)
    except FatalError as error:
        raise OSError(error) from error
    note_passwords(new, agent)
    save(new)
    if new.digest != old.digest:
        etcd.control("del", PREFIX + old.digest)
