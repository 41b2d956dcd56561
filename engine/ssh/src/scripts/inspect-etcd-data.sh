#!/bin/bash
# Prints the hashes of the tokens in this server's etcd database or in one of its snapshots, and the database's Raft
# index. It needs no etcd, which answers nothing without quorum. usage: inspect-etcd-data [SNAPSHOT]
set -euo pipefail

folder=/var/lib/rancher/rke2/server/db
file=$folder/etcd/member/snap/db
[[ -z ${1:-} ]] || file=$folder/snapshots/$1
[[ -f $file ]] || { echo "there is no $file" >&2; exit 1; }

# gzip reads a zip file that has one entry.
contents() { if [[ $file == *.zip ]]; then gzip --decompress <"$file" || true; else cat "$file"; fi; }

# Each NUL ends a line, which keeps the lines short.
contents | { grep --null-data --text --only-matching '/bootstrap/[0-9a-f]\{12\}' || true; } |
  tr '\0' '\n' | sort --unique | sed 's|.*/|token |'

[[ -z ${1:-} ]] || exit 0

# The key is followed by its value, as 8 bytes with the highest first. A page that is no longer in use has a lower
# value, and the same words in a user's object are not followed by two NULs.
{ grep --null-data --text --only-matching --byte-offset 'consistent_index$' "$file" || true; } | tr '\0' '\n' |
  while IFS=: read -r offset key; do
    digits=$(od --address-radix n --format x1 --skip-bytes "$((offset + ${#key}))" --read-bytes 8 "$file" | tr -d ' \n')
    [[ $digits != 0000???????????? ]] || echo "index $((16#$digits))"
  done
