# shellcheck shell=bash
# What the tests of launchers share: a small job, a scratch folder, and ways to wait and to check.

skip() {
  echo "Skipped: $1"
  exit 77
}

# expect COMMAND...
expect() { "$@" || { echo "Failed: $*" && return 1; }; }

# wait_until COMMAND...
wait_until() {
  local deadline=$((SECONDS + 120))
  until "$@"; do
    ((SECONDS < deadline)) || { echo "It has not come true: $*" && return 1; }
    sleep 0.1
  done
}

# exits CODE PID
exits() {
  local status=0
  wait "$2" || status=$?
  expect test "$status" = "$1"
}

losses() { grep -o '"step":[0-9]*,"loss":[^,]*' "$1/metrics.jsonl"; }

# enter_scratch_folder TRAINER: sets `job`. A failure prints the ends of the folder's *.out files.
enter_scratch_folder() {
  # shellcheck disable=SC2034
  job=("$(readlink -f "$1")" conf=quickstart device=cpu data.seq_len=16 train.global_batch_size=4
    train.eval_every=0 data.val_fraction=0 generate.after_training=false train.steps=100000000)
  folder=$(mktemp -d)
  trap leave_scratch_folder EXIT
  cd "$folder" || return
}

leave_scratch_folder() {
  [[ $? == 0 ]] || tail -n 30 "$folder"/*.out
  jobs -p | xargs --no-run-if-empty kill 2>/dev/null || true
  wait
  rm -rf "$folder"
}
