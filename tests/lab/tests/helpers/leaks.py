"""Finds secrets in text."""

import base64


def spellings(secret):
    """The secret, and what it looks like inside base64 at each of the three alignments."""
    encoded = (base64.b64encode(bytes(shift) + secret.encode()).decode() for shift in range(3))
    return [secret, *(text[4:-4] for text in encoded)]


def leaked(secrets, text):
    return [name for name, secret in secrets.items() if any(s in text for s in spellings(secret))]
