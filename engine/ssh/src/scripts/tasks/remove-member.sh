#!/bin/bash
# Removes a node's member from etcd. If the member is the leader, leadership moves to another member first.
# usage: remove-member NODE
# shellcheck source-path=SCRIPTDIR
. prelude.sh
. etcd.sh

node=$1

ask_etcd member list
leaving='' voters=() others=''
while IFS=, read -r id url is_learner name; do
  if [[ $name == "$node" ]]; then
    leaving=$id leaving_url=$url
  elif [[ $is_learner == false && $url ]]; then
    voters+=("$id")
    others+=${others:+,}$url
  fi
done < <(members_in "$answer")
[[ $leaving || $others ]] || die "etcd's list of members makes no sense: $answer"
[[ $leaving ]] || finish
[[ $others ]] || die "$node is the only voter of etcd, so it was not removed"

ask_etcd endpoint status --write-out json
if [[ $(leader_in "$answer") == "$(printf %x "0x$leaving")" ]]; then
  # Any other voter may be down, so each call picks one at random. Only the leader accepts this request.
  endpoints=$leaving_url ask_etcd move-leader "${voters[RANDOM % ${#voters[@]}]}"
fi
# etcd itself refuses a removal that would cost it its quorum.
endpoints=$others ask_etcd member remove "$leaving"
waiting "etcd to drop $node"
