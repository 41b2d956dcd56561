#!/bin/bash
# Downloads a file, for as long as a failure may pass. usage: download URL FILE
set -euo pipefail

url=$1 file=$2
patience=600

until status=$(curl --silent --show-error --fail --location --proto '=https' --write-out '%{http_code}' \
  --connect-timeout 20 --speed-limit 1024 --speed-time 60 --output "$file" "$url"); do
  if [[ $status == 404 ]]; then
    echo "$url does not exist: check the version" >&2
    exit 1
  elif ((SECONDS >= patience)); then
    echo "could not download $url in $patience s: check the node's DNS and its way out" >&2
    exit 1
  fi
  sleep 5
done
