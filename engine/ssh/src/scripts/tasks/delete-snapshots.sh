#!/bin/bash
# Deletes snapshots from this server and from the bucket. usage: delete-snapshots NAME...
# shellcheck source-path=SCRIPTDIR
. prelude.sh
. detach.sh

names=("$@")

is_over() { has_just_ended; }

work() { timeout 900 "$rke2" etcd-snapshot delete "${names[@]}"; }

carry_on delete-snapshots 'the snapshots to be deleted'
