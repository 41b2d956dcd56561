#!/bin/bash
# Saves the snapshot MARK-NODE-<time>. usage: save-snapshot MARK NODE file|s3
# shellcheck source-path=SCRIPTDIR
. prelude.sh
. detach.sh

mark=$1 node=$2 scheme=$3

is_over() { has_mark "$mark"; }

is_saved() {
  local listing pattern=$'(^|\n)'"$mark-$node-[0-9]+(\\.zip)? +$scheme://"
  listing=$(timeout 120 "$rke2" etcd-snapshot ls 2>"$folder/private/complaints") && [[ $listing =~ $pattern ]]
}

work() {
  local began=$EPOCHSECONDS try
  # RKE2 takes one at a time, and its schedule may be taking one.
  for try in 1 2 3; do
    ! is_saved || break
    ! timeout 1800 "$rke2" etcd-snapshot save --name "$mark" || break
    ((try == 3)) || sleep 10
  done
  # An upload that fails does not fail the save.
  if ! is_saved; then
    grep --invert-match 'Unknown flag' "$folder/private/complaints" || true
    journalctl --quiet --unit rke2-server --since "@$began" --output cat | grep --ignore-case -E 's3|snapshot' | tail --lines 5 || true
    [[ $scheme != s3 ]] || die 'the snapshot is not in the bucket'
    die 'RKE2 lists no such snapshot'
  fi
  set_mark "$mark"
}

carry_on save-snapshot 'the snapshot to be saved'
