#!/bin/bash
# Defragments this server's member of etcd, which answers nobody meanwhile. usage: defragment MARK
# shellcheck source-path=SCRIPTDIR
. prelude.sh
. detach.sh
. etcd.sh

mark=$1

is_over() { has_mark "$mark"; }

work() {
  patience=900 etcdctl defrag --command-timeout 14m
  # The alarm of a full database outlasts its cause. A member that is still full raises it again.
  alarms=$(etcdctl alarm list)
  [[ $alarms != *NOSPACE* || $alarms == *CORRUPT* ]] || etcdctl alarm disarm
  set_mark "$mark"
}

carry_on defragment 'etcd to be defragmented'
