#!/bin/bash
# Changes a Node's taints and labels, written as kubectl takes them. usage: relabel NODE TAINT... -- LABEL...
# shellcheck source-path=SCRIPTDIR
. prelude.sh

node=$1
shift

while [[ $1 != -- ]]; do
  answer=$(kubectl taint node "$node" --overwrite "$1" 2>&1) || [[ $1 == *- && $answer =~ taint\ .*\ not\ found ]] || refused
  shift
done
shift
(($# == 0)) || ask label node "$node" --overwrite "$@"
finish
