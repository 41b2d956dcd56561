#!/bin/bash
# Defragments this server's etcd member, which serves no requests meanwhile.
# usage: defragment KEY
# shellcheck source-path=SCRIPTDIR
. prelude.sh
. detach.sh
. etcd.sh

mark=$1

is_over() { has_mark "$mark"; }

work() {
  timeout_seconds=900 etcdctl defrag --command-timeout 14m
  # The NOSPACE alarm stays until it is disarmed. A member that is still full raises it again.
  alarms=$(etcdctl alarm list)
  [[ $alarms != *NOSPACE* || $alarms == *CORRUPT* ]] || etcdctl alarm disarm
  set_mark "$mark"
}

carry_on defragment 'etcd to be defragmented'
