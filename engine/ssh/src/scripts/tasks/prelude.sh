# shellcheck shell=bash disable=SC2034
# What all tasks share. The engine inlines this file in place of the line that sources it.
# A task ends by printing `done` or `waiting WHAT`, or it fails with its reason on standard error.
# A task that must run only once takes an idempotency KEY, which `set_mark` records on the node when the work is done.
set -euo pipefail

state=/var/lib/rke2w
data=/var/lib/rancher/rke2
config=/etc/rancher/rke2/config.yaml
rke2=/usr/local/bin/rke2

mkdir -p /run/rke2w

finish() { echo 'done'; exit 0; }
waiting() { echo "waiting $*"; exit 0; }
die() { echo "$*" >&2; exit 1; }

has_mark() { [[ -e $state/marks/$1 ]]; }

set_mark() {
  mkdir -p "$state/marks"
  # Sync the work first, so that a power cut cannot keep the idempotency key and lose the work.
  [[ ! -d $data ]] || sync --file-system "$data"
  touch "$state/marks/$1"
  sync "$state/marks"
}

is_running() { [[ ! $(systemctl is-active "$1") =~ ^(inactive|failed)$ ]]; }

has_address() { [[ $(ip -oneline -4 address show to "$1/32") ]]; }

drop_address() {
  local device address
  ip -oneline -4 address show to "$1/32" | while read -r _ device _ address _; do
    ip address delete "$address" dev "$device" || ! has_address "$1"
  done
}

kubectl() { timeout "${timeout_seconds:-10}" "$data/bin/kubectl" --kubeconfig /etc/rancher/rke2/rke2.yaml "$@"; }

# Runs kubectl and puts its output in $answer. A permanent error fails the task, and any other error makes it wait.
ask() {
  answer=$(kubectl "$@" 2>&1) || refused
}

refused() {
  local incurable='\((Invalid|BadRequest)\)|is invalid|invalid (label|taint)|[Pp]ermission denied|error loading config file'
  [[ ! $answer =~ $incurable ]] || die "$answer"
  waiting "the Kubernetes API${answer:+: ${answer##*$'\n'}}"
}
