#!/bin/bash
# Encrypts the cluster's keys with the token on standard input.
# shellcheck source-path=SCRIPTDIR
. prelude.sh
. detach.sh
. etcd.sh

IFS= read -r token

# Check in etcd, as RKE2 rewrites its token file before the data, and on one server only.
# The data's key is /bootstrap/ followed by the first 12 digits of the token's SHA-256.
is_over() {
  local hash
  hash=$(printf %s "$token" | sha256sum)
  [[ $(etcdctl get --keys-only "/bootstrap/${hash:0:12}" 2>/dev/null) ]]
}

# Sends the same request as `rke2 token rotate`, which would expose the token on its command line.
work() {
  local old
  ! is_over || return 0
  old=$(<"$data/server/token")
  printf 'user = "server:%s"\n' "${old##*:}" >"$folder/private/login"
  printf '{"newToken":"%s"}' "$token" |
    curl --silent --show-error --fail-with-body --noproxy '*' --max-time 120 --config "$folder/private/login" \
      --cacert "$data/server/tls/server-ca.crt" --request PUT --header 'Content-Type: application/json' \
      --data-binary @- https://127.0.0.1:9345/v1-rke2/token
  is_over || die 'RKE2 took the new token, but etcd has no data under it'
}

# Wait for etcd first, or an etcd that does not answer would look like one that has the old token.
[[ ${RKE2W_DETACHED:-} ]] || ask_etcd get --keys-only --prefix /bootstrap
carry_on rotate-token 'the token to be rotated' < <(printf '%s\n' "$token")
