#!/bin/bash
# Removes the files in which release 0.1.0 gave RKE2 the user's manifests. RKE2 deletes no object for a removed file.
# shellcheck source-path=SCRIPTDIR
. prelude.sh

folder=$data/server/manifests

[[ -d $folder ]] || finish
find "$folder" -maxdepth 1 -regextype posix-extended -regex '.*/user-(.*-)?[0-9a-f]{10}\.yaml' -delete
sync "$folder"
finish
