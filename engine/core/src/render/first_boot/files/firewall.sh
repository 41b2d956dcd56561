#!/bin/bash
# Loads /etc/rke2w/firewall.rules into UFW. usage: firewall load | try | confirm | revert
#
# `try` changes only the kernel's rules and `confirm` saves them, so a reboot in between undoes
# them, as the timer does. Each `ufw allow` takes a while and `ufw reload` opens everything for a
# moment, so this writes UFW's own rule files, which iptables-restore swaps in at once.
set -euo pipefail

rules=/etc/rke2w/firewall.rules
digest=/var/lib/rke2w/firewall.sha256
trial=/run/rke2w/firewall-trial
timer=rke2w-firewall-revert
patience=60
# The comment "rke2w", as UFW stores it. Rules without it are somebody else's, and stay.
mark=comment=726b653277

die() { echo "$*" >&2; exit 1; }

# Throughout, FAMILY is UFW's infix: nothing for IPv4, and 6 for IPv6.
is_running() { "ip${1}tables" --wait -S "ufw$1-user-input" >/dev/null 2>&1; }

set_enabled() { sed -i "s/^ENABLED=.*/ENABLED=$1/" /etc/ufw/ufw.conf; }

# Prints our rules of one family in UFW's format. usage: translate FAMILY
translate() {
  local protocol ports source rest family anywhere each
  local shape='^((tcp|udp|any) ([0-9]+(:[0-9]+)?|-)|icmp -) [0-9a-fA-F.:]+/[0-9]+ $'
  while IFS=$' \t\r' read -r protocol ports source rest || [[ $protocol ]]; do
    [[ $protocol && $protocol != '#'* ]] || continue
    [[ "$protocol $ports $source ${rest%%#*}" =~ $shape ]] || die "$rules: not a rule: $protocol $ports $source $rest"
    family='' anywhere=0.0.0.0/0
    [[ $source != *:* ]] || family=6 anywhere=::/0
    # UFW has no ICMP rules: it admits echo requests and errors from anywhere.
    [[ $family == "$1" && $protocol != icmp ]] || continue
    if [[ $ports == - ]]; then
      printf '\n### tuple ### allow %s any %s any %s in %s\n' "$protocol" "$anywhere" "$source" "$mark"
      echo "-A ufw$1-user-input -p ${protocol/any/all} -s $source -j ACCEPT"
    else
      for each in ${protocol/any/tcp udp}; do
        printf '\n### tuple ### allow %s %s %s any %s in %s\n' "$each" "$ports" "$anywhere" "$source" "$mark"
        echo "-A ufw$1-user-input -p $each --dport $ports -s $source -j ACCEPT"
      done
    fi
  done <"$trial/rules"
}

# Prints UFW's saved rules with ours replaced. usage: merge FAMILY
merge() {
  awk -v mark="$mark" -v ours="$trial/ours$1" '
    /^### / { skip = ($NF == mark) }
    !NF || (skip && /^(### |-A ufw6?-user-input )/) { next }
    { print }
    /^### RULES ###/ { found = 1; while ((getline line <ours) > 0) print line }
    END { if (!found) { print FILENAME " has lost its RULES line: run ufw reset" >"/dev/stderr"; exit 1 } }
  ' "/etc/ufw/user$1.rules"
}

# Loads the rule files in a folder. They name only UFW's chains, so no other chain is touched.
swap_in() {
  iptables-restore --wait --noflush <"$1/user.rules"
  ! is_running 6 || ip6tables-restore --wait --noflush <"$1/user6.rules"
}

# Starts UFW until the next boot, with SSH held open whatever its saved rules say.
start_ufw() {
  local hold=(INPUT -p tcp --dport 22 -m comment --comment rke2w-starting -j ACCEPT) status=0
  iptables --wait -I "${hold[@]}"
  ufw --force enable >/dev/null || status=$?
  set_enabled no
  if ((status == 0)); then
    merge '' >"$trial/user.rules" && iptables-restore --wait --noflush <"$trial/user.rules" || status=$?
  fi
  iptables --wait -D "${hold[@]}"
  return "$status"
}

try() {
  local family
  revert
  mkdir "$trial"
  trap revert EXIT
  cp "$rules" "$trial/rules"
  for family in '' 6; do translate "$family" >"$trial/ours$family"; done
  systemd-run --quiet --collect --unit "$timer-$$" --on-active "$patience" --timer-property AccuracySec=1s \
    "$0" revert "$$"
  echo "$$" >"$trial/id"

  # Cilium routes the pods' traffic through the host.
  sed -i -E 's/^(DEFAULT_INPUT_POLICY)=.*/\1="DROP"/; s/^(DEFAULT_(OUTPUT|FORWARD)_POLICY)=.*/\1="ACCEPT"/' /etc/default/ufw
  is_running '' || start_ufw
  for family in '' 6; do merge "$family" >"$trial/user$family.rules"; done
  swap_in "$trial"
  for family in '' 6; do
    is_running "$family" || continue
    printf '*filter\n:INPUT DROP [0:0]\n:FORWARD ACCEPT [0:0]\n:OUTPUT ACCEPT [0:0]\nCOMMIT\n' |
      "ip${family}tables-restore" --wait --noflush
  done
  touch "$trial/loaded"
  trap - EXIT
}

confirm() {
  local file
  [[ -e $trial/loaded ]] || die "the new rules were not confirmed within $patience s, so the old ones are back"
  for file in user.rules user6.rules; do
    install -m 0640 "$trial/$file" "/etc/ufw/.$file"
    sync "/etc/ufw/.$file"
    mv -f "/etc/ufw/.$file" "/etc/ufw/$file"
  done
  set_enabled yes
  systemctl --quiet is-enabled ufw.service || systemctl --quiet enable ufw.service
  sha256sum <"$trial/rules" >"$digest"
  end_trial
}

# With an ID, only that trial: a timer may fire just as the next one begins.
revert() {
  [[ -d $trial ]] || return 0
  [[ -z ${1:-} || $1 == "$(<"$trial/id")" ]] || return 0
  if grep -q '^ENABLED=yes' /etc/ufw/ufw.conf; then
    ! is_running '' || swap_in /etc/ufw
  elif is_running ''; then
    /lib/ufw/ufw-init force-stop
  fi
  end_trial
}

end_trial() {
  [[ ! -e $trial/id ]] || systemctl stop "$timer-$(<"$trial/id").timer" 2>/dev/null || true
  rm -r "$trial"
}

mkdir -p "${trial%/*}" "${digest%/*}"
exec 9>"$trial.lock"
flock --wait 30 9 || die 'another change of the firewall is still running'

case ${1:-} in
  load) try; confirm ;;
  try) try ;;
  confirm) confirm ;;
  revert) revert "${2:-}" ;;
  *) die 'usage: firewall load | try | confirm | revert' ;;
esac
