# shellcheck shell=bash
# What the scripts share. All that it prints goes to standard error.
#   LARDER_BUILD           the build folder, from the checkout's root (default: build)
#   LARDER_CMAKE_OPTIONS   more options for CMake, separated by spaces

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
build=${LARDER_BUILD:-build}
[[ $build == /* ]] || build=$root/$build
venv=$root/.cache/venv

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Installs those of the Debian packages that are missing. Without apt it lists them and goes on,
# since they may be there under other names.
install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "There is no apt here. Larder needs the equivalents of these Debian packages: $*" >&2
    return
  fi
  local package installed missing=()
  installed=$(dpkg-query --show --showformat='${db:Status-Status}:${Package} ')
  for package in "$@"; do
    [[ " $installed" == *" installed:$package "* ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)) && ! command -v sudo >/dev/null; then
    echo "There is no sudo here. As root, run: apt-get install ${missing[*]}" >&2
    return 1
  fi
  echo "Installing ${missing[*]}" >&2
  # One broken source in apt's list fails the update, and need not fail the installation.
  as_root apt-get update -qq >&2 || true
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    -o DPkg::Lock::Timeout=300 "${missing[@]}" >&2
}

# What is compiled or linked into the programs, and into the tests. Debian 12's default Boost is
# too old.
boost=libboost-dev
if grep -qsx VERSION_CODENAME=bookworm /etc/os-release; then boost=libboost1.81-dev; fi
libraries=(
  cppzmq-dev "$boost" libcli11-dev libcurl4-openssl-dev libedit-dev libfmt-dev libhwloc-dev
  libonig-dev libprotobuf-dev libspdlog-dev libssl-dev libsystemd-dev liburing-dev
  libutf8proc-dev libvulkan-dev libxxhash-dev libyaml-cpp-dev libzmq3-dev
  nlohmann-json3-dev libexif-dev libgif-dev libjpeg-dev libkissfft-dev libpng-dev
  libseccomp-dev libsndfile1-dev libsoxr-dev libwebp-dev
)
test_libraries=(libbenchmark-dev libgmock-dev libgtest-dev libsimde-dev)

# Those that the programs need, and any that are given.
install_build_packages() {
  install_packages ca-certificates ccache cmake g++ glslc make ninja-build pkgconf protobuf-compiler \
    libjs-highlight.js libjs-katex libjs-marked "${libraries[@]}" "$@"
}

# shellcheck disable=SC2120
install_test_packages() {
  install_build_packages "${test_libraries[@]}" mesa-vulkan-drivers python3-venv qemu-user \
    vulkan-validationlayers "$@"
}

# Without these, the tests in tests/system, and the dashboard's, are skipped.
# shellcheck disable=SC2120
install_system_test_packages() {
  install_packages chromium dpkg-dev file fish haproxy iproute2 patchelf systemd \
    systemd-container zsh "$@"
}

# Makes the virtual environment hold the pins of a requirements file.
install_python_packages() {
  local installed
  installed=$venv/$(basename "$(dirname "$1")").pins
  if cmp -s "$1" "$installed"; then return; fi
  [[ -x $venv/bin/pip ]] || python3 -m venv --clear "$venv"
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --requirement "$1" >&2
  cp "$1" "$installed"
}

# The generator is given by environment, so that a folder that already has one keeps it.
# shellcheck disable=SC2120
configure() {
  local options
  read -ra options <<<"${LARDER_CMAKE_OPTIONS:-}"
  CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja} \
    cmake -S "$root" -B "$build" --log-level=WARNING "$@" "${options[@]}" >&2
}

# One job for each core, as far as there is a gigabyte for it.
# shellcheck disable=SC2120
compile() {
  local jobs gigabytes
  jobs=$(nproc)
  gigabytes=$(awk '/^MemAvailable:/ { print int($2 / 1048576) }' /proc/meminfo)
  ((jobs <= gigabytes)) || jobs=$((gigabytes > 0 ? gigabytes : 1))
  cmake --build "$build" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$jobs}" "$@" >&2
}
