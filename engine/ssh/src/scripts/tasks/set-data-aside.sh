#!/bin/bash
# Moves a stopped server's etcd database aside, and leaves its snapshots in place.
# usage: set-data-aside KEY
# shellcheck source-path=SCRIPTDIR
. prelude.sh

aside=$data/server/aside-$1

! has_mark "$1" || finish
! is_running rke2-server.service || die 'RKE2 is running, so its data was left alone'

# RKE2 refuses to join with certificates or passwords that are newer than the cluster's own.
for path in "$data"/server/{db/etcd,db/etcd-tmp,db/reset-flag,tls,cred,node-token,agent-token,token}; do
  [[ -e $path || -L $path ]] || continue
  install -d -m 700 "$aside"
  mv --backup=numbered --target-directory "$aside" "$path"
done
set_mark "$1"
finish
