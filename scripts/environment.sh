# Sourced by the other scripts. Installs what development needs: Debian packages, IPOPT from
# conda-forge into build/ipopt, and Python packages into .venv.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
# Without cached bytecode, every Python process spends seconds compiling scikit-learn.
unset PYTHONDONTWRITEBYTECODE

print_step() { printf '\n== [%4ss] %s\n' "$SECONDS" "$*"; }

install_debian_packages() {
  local missing=() package
  for package in "$@"; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  local as_root=(env DEBIAN_FRONTEND=noninteractive)
  ((EUID == 0)) || as_root=(sudo "${as_root[@]}")
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

install_ipopt() {
  PATH=$PATH:$PWD/build/ipopt/bin
  command -v ipopt >/dev/null && return 0
  local conda
  conda=$(command -v micromamba || command -v mamba || command -v conda) || {
    echo "The tests need IPOPT's program, which Debian does not build." >&2
    echo "Put ipopt on the PATH, or install micromamba so that this script can fetch it." >&2
    return 1
  }
  "$conda" create --quiet --yes --prefix "$PWD/build/ipopt" --override-channels --channel conda-forge ipopt
}

# Takes the names of dependency groups in pyproject.toml.
install_python_packages() {
  [ -x .venv/bin/pip ] || python3 -m venv .venv
  PATH=$PWD/.venv/bin:$PATH
  pip install --quiet 'pip>=25.1'
  python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["build-system"]["requires"], sep="\n")' |
    pip install --quiet --no-compile --requirement /dev/stdin "${@/#/--group=}"
  site_packages=$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
}

# configure NAME [CMAKE_OPTION...] prepares build/NAME, with the headers that pip installed.
configure() {
  cmake -S . -B "build/$1" -G Ninja --log-level=WARNING -DCMAKE_PREFIX_PATH="$site_packages" "${@:2}"
}

# build_sanitized NAME SANITIZERS [CMAKE_OPTION...] builds the library, the command and the tests.
build_sanitized() {
  configure "$1" -DDIFFTREE_SANITIZE="$2" -DDIFFTREE_BUILD_TESTS=ON \
    -DCMAKE_BUILD_TYPE=None \
    -DCMAKE_CXX_FLAGS='-O1 -g1 -D_GLIBCXX_ASSERTIONS' "${@:3}"
  cmake --build "build/$1" --parallel "$(nproc)" -- --quiet
}

print_step "Installing tools"
install_debian_packages cmake ninja-build libgtest-dev clang-format-22 clang-tidy-22 coinor-cbc glpk-utils
install_python_packages test
