# shellcheck shell=bash disable=SC2154
# etcdctl exists only in etcd's container, which has no shell. Running it with crictl needs no Kubernetes API.

crictl() { CRI_CONFIG_FILE=$data/agent/etc/crictl.yaml timeout "${timeout_seconds:-8}" "$data/bin/crictl" "$@"; }

# Runs etcdctl against this server's member, unless $endpoints names other members.
etcdctl() {
  local container tls=$data/server/tls/etcd
  container=$(crictl ps --quiet --state running --name '^etcd$' --label io.kubernetes.pod.namespace=kube-system) || return
  [[ $container ]] || { echo 'etcd does not run on this server' >&2; return 1; }
  crictl exec "${container%%$'\n'*}" etcdctl --endpoints "${endpoints:-https://127.0.0.1:2379}" \
    --cacert "$tls/server-ca.crt" --cert "$tls/server-client.crt" --key "$tls/server-client.key" "$@"
}

# Runs etcdctl and puts its output in $answer. If etcdctl fails, the task reports that it is waiting.
ask_etcd() {
  local reason
  ! answer=$(etcdctl "$@" 2>&1) || return 0
  # crictl follows etcdctl's reason with a line of its own, which gives only the exit status.
  reason=$(grep --max-count 1 '^Error: ' <<<"$answer") || reason=${answer##*$'\n'}
  waiting "etcd${reason:+: $reason}"
}

# Turns what `member list` prints into lines of ID, CLIENT_URL, IS_LEARNER and NODE, with commas between.
# A member is called <node>-<8 hex digits>, and has no name until it has started.
members_in() {
  awk -F ', ' -v OFS=, '$2 ~ /started$/ { sub(/-[0-9a-f]+$/, "", $3); sub(/,.*/, "", $5); print $1, $5, $6, $3 }' <<<"$1"
}

# The leader's ID, as `member list` writes it, from what `endpoint status --write-out json` prints.
leader_in() {
  [[ ! $1 =~ \"leader\":([0-9]+) ]] || printf '%x\n' "${BASH_REMATCH[1]}"
}
