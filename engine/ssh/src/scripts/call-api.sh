#!/bin/bash
# Sends requests to this server's Kubernetes API, and prints the responses. It stops at the first that gets none.
# Standard input is a tar with curl's `config`, and the bodies that it names.
set -euo pipefail

mkdir -p /run/rke2w
# The work folder is in memory, and only root can read it.
work=$(mktemp --directory /run/rke2w/api.XXXXXX)
trap 'rm -rf "$work"' EXIT
cd "$work"
tar --extract --touch --file -

printf '\036'
curl --disable --fail-early --config config || true
