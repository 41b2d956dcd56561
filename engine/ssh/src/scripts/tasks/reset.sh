#!/bin/bash
# Makes a stopped server the only member of etcd, with its own data or that of a snapshot.
# Standard input has the RKE2 configuration keys that hold secrets.
# usage: reset KEY [local|bucket NAME]
# shellcheck source-path=SCRIPTDIR
. prelude.sh
. detach.sh

mark=$1 place=${2:-} name=${3:-}
snapshots=$data/server/db/snapshots

is_over() { has_mark "$mark"; }

# Writes a copy of the configuration without `server:`, as RKE2 refuses to reset while that key is set.
write_config() {
  mkdir -p "$1.d"
  if [[ -e $config ]]; then cp "$config" "$1"; else echo '{}' >"$1"; fi
  cp "$config.d"/*.yaml "$1.d"
  rm -f "$1.d/30-join.yaml"
  cat >"$1.d/99-reset.yaml"
}

# Does what RKE2's unit does before it starts RKE2. On a new machine, the unit has never run.
prepare_host() {
  local target
  for target in "$data" /var/lib/kubelet; do
    ! findmnt --fstab --mountpoint "$target" >/dev/null || mountpoint --quiet "$target" || mount "$target"
  done
  [[ ! -e /etc/sysusers.d/rke2w-etcd.conf ]] || systemd-sysusers /etc/sysusers.d/rke2w-etcd.conf
  [[ ! -e /etc/sysctl.d/60-rke2w-cis.conf ]] || /usr/lib/systemd/systemd-sysctl /etc/sysctl.d/60-rke2w-cis.conf
}

# RKE2 1.35.3 and later may look for a compressed snapshot at its absolute path appended to the snapshots folder.
link_doubled_path() {
  (umask 077 && mkdir -p "$snapshots")
  ln -sfn /var "$snapshots/var"
}

work() {
  local options=() status=0
  ! is_running rke2-server.service || die 'RKE2 is running, so its data was left alone'
  prepare_host
  case $place in
    local)
      [[ -f $snapshots/$name ]] || die "this server has no snapshot $name"
      options=("--cluster-reset-restore-path=$snapshots/$name" --etcd-s3=false)
      ;;
    bucket) options=("--cluster-reset-restore-path=$name") ;;
    *) [[ -d $data/server/db/etcd/member/wal ]] || die 'this server has no database to rebuild etcd from' ;;
  esac
  write_config "$folder/private/config.yaml"

  # An earlier attempt may have left its containers, and the flag file that forbids a second reset.
  /usr/local/bin/rke2-killall.sh &>/dev/null
  rm -f "$data/server/db/reset-flag"
  [[ $name != *.zip ]] || link_doubled_path
  # Without the variable, RKE2 1.35 rewrites the manifests that hold a HelmChart.
  RKE2_INJECT_CLUSTER_CONFIG=false timeout --kill-after 30 3600 \
    "$rke2" server --config "$folder/private/config.yaml" --cluster-reset "${options[@]}" || status=$?
  rm -f "$snapshots/var"
  /usr/local/bin/rke2-killall.sh &>/dev/null
  ((status == 0)) || die "the reset ended with status $status"
  # RKE2 also exits with 0 when it is told to stop.
  grep --quiet 'cluster membership has been reset' "$folder/log" || die 'RKE2 ended before it had reset etcd'
  set_mark "$mark"
}

carry_on reset "etcd to be ${place:+restored from }${name:-reset}"
