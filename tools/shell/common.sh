# shellcheck shell=bash
# What the scripts share. They read these variables:
#
#   TRAINER_CMAKE_ARGS   more arguments for CMake, separated by spaces
#   TRAINER_JOBS         compilers or tests at once; by default, as cores and memory allow
#   TRAINER_INSTALL=0    never call sudo, apt or pip

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
# shellcheck source=tools/shell/packages.sh
source "$root/tools/shell/packages.sh"
unset MLFLOW_TRACKING_URI # The jobs of tests and checks do not belong on the user's server.

# Prints the calling script's opening comment, and exits with the given status.
usage() {
  sed -n '2,/^$/s/^# \?//p' "$0" >&$(($1 == 0 ? 1 : 2))
  exit "$1"
}

# Free memory in MiB, within the limits of a container or a Slurm job.
available_mib() {
  local least group file limit
  least=$(awk '/^MemAvailable:/ { print int($2 / 1024) }' /proc/meminfo)
  group=$(awk -F: '$2 == "memory" || $1 == 0 { print $3; exit }' /proc/self/cgroup)
  while true; do
    for file in "/sys/fs/cgroup$group/memory.max" \
      "/sys/fs/cgroup/memory$group/memory.limit_in_bytes"; do
      [[ -r $file ]] || continue
      limit=$(<"$file")
      if [[ $limit != max ]] && ((limit >> 20 < least)); then least=$((limit >> 20)); fi
    done
    [[ $group == /* ]] || break
    group=${group%/*}
  done
  echo "$least"
}

job_count() {
  if [[ -n ${TRAINER_JOBS:-} ]]; then
    echo "$TRAINER_JOBS"
    return
  fi
  local mib_per_job=1536 cores fit
  cores=$(env -u OMP_NUM_THREADS nproc)
  fit=$(($(available_mib) / mib_per_job))
  echo $((fit < 1 ? 1 : fit < cores ? fit : cores))
}

# CMake names the missing libraries, but it takes these to get that far.
require_tools() {
  local lacking=() compiler
  command -v cmake >/dev/null || lacking+=("CMake 3.22 or later (cmake)")
  command -v ninja make >/dev/null || lacking+=("Ninja or make (ninja-build)")
  read -r compiler _ <<<"${CXX:-}"
  [[ ${TRAINER_CMAKE_ARGS:-} == *CMAKE_CXX_COMPILER=* ]] ||
    command -v "${compiler:-c++}" g++ clang++ >/dev/null || lacking+=("a C++20 compiler (g++)")
  ((${#lacking[@]})) || return 0
  echo "The build needs these, and PATH lacks them:"
  printf '  %s\n' "${lacking[@]}"
  echo "Install them or load your site's modules. Without root, conda-forge has them and the libraries:"
  echo "  conda env create --file ${root@Q}/environment.yml && conda activate trainer"
  exit 1
} >&2

# Debian lacks the headers of cuDNN's frontend, so they come from NVIDIA's own wheel. Never fails:
# the build does without them.
fetch_cudnn_frontend() {
  local folder=$root/.cache/cudnn-frontend
  [[ ${TRAINER_INSTALL:-1} != 0 && -z ${CUDNN_FRONTEND_ROOT:-} && ! -d $folder/include ]] || return 0
  [[ ${TRAINER_CMAKE_ARGS:-} != *TRAINER_CUDA=OFF* ]] || return 0
  command -v nvcc "${CUDA_HOME:-/usr/local/cuda}/bin/nvcc" >/dev/null || return 0
  python3 -m pip install --quiet --disable-pip-version-check --no-deps --no-compile --retries 0 \
    --only-binary :all: --target "$folder" nvidia-cudnn-frontend==1.35.1 ||
    echo "pip could not fetch cuDNN's frontend; going on without it."
} >&2

# Debian lacks Apache Arrow, so its C++ libraries and headers come from the Arrow project's own
# wheel. Never fails: the build does without them.
fetch_arrow() {
  local folder=$root/.cache/arrow
  [[ ${TRAINER_INSTALL:-1} != 0 && ! -d $folder/pyarrow ]] || return 0
  [[ ${TRAINER_CMAKE_ARGS:-} != *TRAINER_ARROW=OFF* ]] || return 0
  ! PKG_CONFIG_PATH=${PKG_CONFIG_PATH:-}:${CONDA_PREFIX:-/usr}/lib/pkgconfig \
    pkg-config --atleast-version=21 parquet 2>/dev/null || return 0
  # No Python code of the wheel is used, so the version of this Python does not matter.
  python3 -m pip install --quiet --disable-pip-version-check --no-deps --no-compile --retries 0 \
    --only-binary :all: --python-version 3.12 --target "$folder" pyarrow==27.0.0 ||
    echo "pip could not fetch Apache Arrow; going on without Parquet, Arrow and CSV."
} >&2

# configure FOLDER [CMAKE_ARGUMENT ...]: installs what is missing first.
configure() {
  local folder=$1 packages extra
  shift
  mapfile -t packages < <(awk '$1 ~ /^[a-z0-9]/ { print $1 }' "$root/tools/packages.txt")
  # conda's compiler has no use for Debian's libraries.
  [[ $(command -v "${CXX:-c++}") == "${CONDA_PREFIX:-none}"/* ]] || install_packages "${packages[@]}"
  require_tools
  fetch_cudnn_frontend
  fetch_arrow

  # Unlike -G, the variable leaves an existing folder its generator.
  if command -v ninja >/dev/null; then export CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja}; fi
  read -ra extra <<<"${TRAINER_CMAKE_ARGS:-}"
  cmake -S "$root" -B "$folder" "$@" "${extra[@]}" && return
  # A first attempt would otherwise keep its compiler and libraries after the user finds others.
  [[ -e $folder/cmake_install.cmake ]] || rm -f "$folder/CMakeCache.txt"
  return 1
}

# compile FOLDER [TARGET ...]
compile() {
  cmake --build "$1" --parallel "$(job_count)" ${2:+--target} "${@:2}"
}

# run_tests FOLDER [CTEST_ARGUMENT ...]
run_tests() {
  local seconds=900
  [[ -z ${TRAINER_TEST_LONG:-} ]] || seconds=14400
  ctest --test-dir "$1" --parallel "$(job_count)" --timeout "$seconds" --output-on-failure \
    --no-tests=error "${@:2}"
}
