#!/bin/bash
# Saves the snapshot KEY-NODE-<time> on this server, and with `s3` in the bucket too.
# usage: save-snapshot KEY NODE file|s3
# shellcheck source-path=SCRIPTDIR
. prelude.sh
. detach.sh

mark=$1 node=$2 scheme=$3

is_over() { has_mark "$mark"; }

# usage: etcd_snapshot file|s3 SECONDS ARGUMENT...
etcd_snapshot() {
  local options=()
  # With the configuration's S3 settings, RKE2 neither saves nor lists anything while the bucket fails.
  # The flag must be spelled as the configuration's key is: RKE2 refuses a flag under two of its names.
  [[ $1 == s3 ]] || options=(--etcd-s3=false)
  timeout "$2" "$rke2" etcd-snapshot "${@:3}" "${options[@]}"
}

# usage: is_saved file|s3
is_saved() {
  local listing pattern=$'(^|\n)'"$mark-$node-[0-9]+(\\.zip)? +$1://"
  listing=$(etcd_snapshot "$1" 120 ls 2>"$folder/private/complaints") && [[ $listing =~ $pattern ]]
}

# usage: save file|s3
save() {
  local try
  # RKE2 takes one snapshot at a time, and its schedule may be taking one.
  for try in 1 2 3; do
    ! is_saved "$1" || return 0
    ! etcd_snapshot "$1" 1800 save --name "$mark" || break
    ((try == 3)) || sleep 10
  done
  # RKE2 reports success even if the upload fails, so check the listing.
  is_saved "$1"
}

work() {
  local began=$EPOCHSECONDS
  if ! save "$scheme"; then
    cat "$folder/private/complaints"
    journalctl --quiet --unit rke2-server --since "@$began" --output cat | grep --ignore-case -E 's3|snapshot' | tail --lines 5 || true
    if [[ $scheme == s3 ]] && save file &>/dev/null; then
      die 'the snapshot is not in the bucket, and was saved on this server alone'
    fi
    die 'RKE2 has saved no snapshot'
  fi
  set_mark "$mark"
}

carry_on save-snapshot 'the snapshot to be saved'
