#!/bin/bash
# Prints the size, time and name of each snapshot on this server. It works while RKE2 is stopped.
set -euo pipefail

folder=/var/lib/rancher/rke2/server/db/snapshots

# A snapshot that is still being written ends in .part.
[[ ! -d $folder ]] || find "$folder" -ignore_readdir_race -maxdepth 1 -type f ! -name '*.part' ! -name '.*' -printf 'snapshot %s %Ts %f\n'
