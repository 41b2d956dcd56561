#!/bin/bash
# Downloads a file, for as long as a failure may pass. usage: download URL FILE
set -euo pipefail

url=$1 file=$2
patience=600

while :; do
  # For each try, as the push may bring a mended proxy.
  set -a
  # shellcheck source=/dev/null
  [[ ! -e /etc/rke2w/egress.conf ]] || . /etc/rke2w/egress.conf
  set +a
  status=$(curl --silent --show-error --fail --location --proto '=https' --write-out '%{http_connect} %{http_code}' \
    --connect-timeout 20 --speed-limit 1024 --speed-time 60 --output "$file" "$url") && exit
  # 23 is curl's status for a file that it cannot write.
  if (($? == 23)); then
    echo "cannot write $file: if its disk is full, make room or choose a larger one" >&2
    df --human-readable "${file%/*}" >&2
    exit 1
  elif [[ $status == *404 ]]; then
    echo "$url does not exist: check the version" >&2
    exit 1
  elif [[ $status == 407* ]]; then
    echo 'the proxy wants another login: check the user and password in proxy.url' >&2
    exit 1
  elif ((SECONDS >= patience)); then
    echo "could not download $url in $patience s: check the node's DNS and its way out" >&2
    exit 1
  fi
  sleep 5
done
