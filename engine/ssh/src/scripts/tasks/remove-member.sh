#!/bin/bash
# Removes a node's member from etcd, after another has taken the lead from it. usage: remove-member NODE
# shellcheck source-path=SCRIPTDIR
. prelude.sh
. etcd.sh

node=$1

ask_etcd member list
leaving='' heirs=() others=''
while IFS=, read -r id url is_learner name; do
  if [[ $name == "$node" ]]; then
    leaving=$id leaving_url=$url
  elif [[ $is_learner == false && $url ]]; then
    heirs+=("$id")
    others+=${others:+,}$url
  fi
done < <(members_in "$answer")
[[ $leaving || $others ]] || die "etcd's list of members makes no sense: $answer"
[[ $leaving ]] || finish
[[ $others ]] || die "$node is the only voter of etcd, so it was not removed"

ask_etcd endpoint status --write-out json
if [[ $(leader_in "$answer") == "$(printf %x "0x$leaving")" ]]; then
  # Any heir may be down, so each call tries another. Only the leader takes this request.
  endpoints=$leaving_url ask_etcd move-leader "${heirs[RANDOM % ${#heirs[@]}]}"
fi
# etcd itself refuses a removal that would cost it its quorum.
endpoints=$others ask_etcd member remove "$leaving"
waiting "etcd to drop $node"
