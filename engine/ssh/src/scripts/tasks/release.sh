#!/bin/bash
# Stages a release, or installs it. usage: release stage|install VERSION
# shellcheck source-path=SCRIPTDIR
. prelude.sh
. detach.sh

verb=$1 version=$2

# install-rke2 writes this record last, and gives it the binary's modification time.
is_installed() {
  local record=$state/rke2-version
  [[ -e $record && ! $rke2 -nt $record && ! $rke2 -ot $record && $(<"$record") == "$version" ]]
}

is_over() { is_installed || [[ $verb == stage && -e /usr/local/.rke2w-staged/$version/bin/rke2 ]]; }

work() {
  # RKE2's proxy is not for downloads, which have their own settings.
  unset HTTP_PROXY HTTPS_PROXY NO_PROXY
  /usr/local/lib/rke2w/install-rke2 "$version" "$verb"
}

carry_on "$verb" "RKE2 $version to $verb"
