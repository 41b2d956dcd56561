#!/bin/bash
# Encrypts all Secrets with a new key. usage: rotate-encryption-key KEY
# shellcheck source-path=SCRIPTDIR
. prelude.sh
. detach.sh

mark=$1
# The previous rotation ended at the same stage as this one will, so a hash of the old keys is saved to tell them apart.
before=$state/keys-before-$mark

is_over() { has_mark "$mark"; }

keys() { sha256sum <"$data/server/cred/encryption-config.json"; }

has_begun() { [[ $(keys) != "$(<"$before")" ]]; }

work() {
  local status
  if [[ ! -s $before ]]; then
    keys >"$before"
    sync "$before"
  fi
  # With many Secrets the command gives up waiting, and the server carries on.
  has_begun || timeout 3600 "$rke2" secrets-encrypt rotate-keys || has_begun
  until status=$(timeout 60 "$rke2" secrets-encrypt status 2>&1) && has_begun && [[ $status == *'Stage: reencrypt_finished'* ]]; do
    ((SECONDS < 3600)) || die "$status"$'\n''the Secrets were not all encrypted anew in an hour'
    sleep 2
  done
  set_mark "$mark"
  rm "$before"
}

carry_on rotate-encryption-key 'the Secrets to be encrypted anew'
