# shellcheck shell=bash
# How the tests in shell skip, wait and check.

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

losses() { grep -o '"step":[0-9]*,"loss":[^,]*' "$1/metrics.jsonl"; }
