"""Certificates, tokens, node passwords and the encryption of Secrets."""
