#!/bin/bash
# usage: uncordon NODE
# shellcheck source-path=SCRIPTDIR
. prelude.sh

answer=$(kubectl uncordon "$1" 2>&1) || [[ $answer == *'(NotFound)'* ]] || refused
finish
