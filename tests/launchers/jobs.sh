# shellcheck shell=bash
# What the tests of launchers share: a small job, a scratch folder, and a check of exit codes.

# shellcheck source=tests/support/checks.sh
source "$(dirname "${BASH_SOURCE[0]}")/../support/checks.sh"

# exits CODE PID
exits() {
  local status=0
  wait "$2" || status=$?
  expect test "$status" = "$1"
}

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
