#!/bin/bash
# Installs the packages that are missing. With --check, only tells whether all are there.
# usage: install-packages [--check] NAME[=VERSION]...
set -euo pipefail

patience=600
export DEBIAN_FRONTEND=noninteractive NEEDRESTART_MODE=l

installed() {
  local package pattern
  for package; do
    pattern='installed *'
    [[ $package != *=* ]] || pattern="installed ${package#*=}"
    # shellcheck disable=SC2016,SC2053 # dpkg expands the format, and a version may end in *
    [[ $(dpkg-query -Wf '${db:Status-Status} ${Version}' -- "${package%%=*}" 2>/dev/null) == $pattern ]] || return 1
  done
}

apt_get() {
  apt-get --quiet --yes -o DPkg::Lock::Timeout=60 -o Acquire::Retries=2 -o Acquire::http::Timeout=30 \
    -o Dpkg::Use-Pty=0 -o Dpkg::Options::=--force-confold "$@"
}

if [[ $1 == --check ]]; then
  installed "${@:2}"
  exit
fi
! installed "$@" || exit 0

# apt waits for dpkg's lock but not for that of its lists, so a held lock is one more reason to retry.
while :; do
  # For each try, as the push may bring a mended proxy.
  set -a
  # shellcheck source=/dev/null
  [[ ! -e /etc/rke2w/egress.conf ]] || . /etc/rke2w/egress.conf
  set +a
  # The first finishes what a reboot interrupted.
  if dpkg --force-confold --configure --pending && apt_get update --error-on=any; then
    if ! apt_get install --simulate -- "$@" >/dev/null; then
      echo "the image's package sources cannot provide $*: check the name and the version" >&2
      exit 1
    fi
  fi
  # The source that failed may be one that these packages do not need.
  ! apt_get install -- "$@" || exit 0
  if ((SECONDS >= patience)); then
    echo "could not install $* in $patience s: apt's own words are above" >&2
    exit 1
  fi
  sleep 5
done
