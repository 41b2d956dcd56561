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
  set_mark "$mark"
}

carry_on defragment 'etcd to be defragmented'
