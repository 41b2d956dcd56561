# shellcheck shell=bash disable=SC2154
# Runs a task's function `work` in its own systemd unit, until the task's function `is_over` succeeds.
# The unit runs the whole script again, with the same arguments and input. The arguments, the input and the log are kept
# in a folder in memory that only root can read, so none of them reaches the journal.

arguments=("$@")

# usage: carry_on NAME WHAT_IT_WAITS_FOR
carry_on() {
  # These locals shadow a script's own variables of the same names inside `work`.
  local task_id task_unit
  task_id=$1-$(cksum <<<"${arguments[*]}")
  task_id=${task_id% *}
  folder=/run/rke2w/tasks/$task_id
  task_unit=rke2w-task-$task_id.service

  if [[ ${RKE2W_DETACHED:-} ]]; then
    trap 'rm -rf "$folder/input" "$folder/private"' EXIT
    work
    touch "$folder.ended"
    rm -rf "$folder"
    exit
  fi

  exec 9>/run/rke2w/tasks.lock
  flock --wait 10 9 || waiting 'another task'
  if ! is_running "$task_unit"; then
    conclude
    launch "$task_unit"
  fi
  exec 9>&-
  while is_running "$task_unit"; do
    ((SECONDS < 10)) || waiting "$2"
    sleep 0.5
  done
  conclude
  waiting "$2"
}

# Ends the task if its work is over or has failed. A failure is reported once, so the next call starts the work again.
conclude() {
  if is_over; then
    rm -rf "$folder" "$folder.ended"
    finish
  elif [[ -e $folder/log ]]; then
    # Drop the warning that RKE2's subcommands print for each configuration key that only the server reads.
    sed '/Unknown flag .* found in config.yaml/d' "$folder/log" | tail --lines 20 >&2
    [[ -s $folder/log ]] || echo 'its work was stopped' >&2
    rm -rf "$folder"
    exit 1
  fi
}

launch() {
  (
    umask 077
    mkdir -p "$folder/private"
    cat >"$folder/input"
    # The engine's loader has the script's text in $script.
    printf 'set -- %s\n%s\n' "${arguments[*]@Q}" "$script" >"$folder/script"
  )
  # The unit gets RKE2's proxy settings, and the cgroup delegation that RKE2's containerd needs.
  systemd-run --quiet --collect --unit "$1" --service-type exec \
    --setenv RKE2W_DETACHED=yes --setenv LC_ALL=C --setenv HOME=/root \
    --property EnvironmentFile=-/etc/default/rke2-server --property Delegate=yes \
    --property "StandardInput=file:$folder/input" --property "StandardOutput=append:$folder/log" \
    bash "$folder/script"
}

# An `is_over` for work that leaves no other trace. It succeeds once after each run of the work.
has_just_ended() { rm "$folder.ended" 2>/dev/null; }
