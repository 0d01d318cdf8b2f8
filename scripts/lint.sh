# Sourced by scripts/test, once the package is installed.
print_step "Formatting and linting Python"
ruff format --check --quiet
ruff check --quiet
python scripts/check_layers.py
# The build generates the extension's stub; mypy checks our Python against it.
cp "$site_packages/difftree/_core.pyi" python/difftree/
mypy --no-error-summary

print_step "Formatting and linting C++"
mapfile -t cpp_files < <(find include src cli python/bindings tests benchmarks examples -name '*.[ch]pp')
clang-format-22 --dry-run --Werror "${cpp_files[@]}"
configure lint -DDIFFTREE_BUILD_PYTHON=ON -DDIFFTREE_BUILD_TESTS=ON -DDIFFTREE_BUILD_EXTRAS=ON \
  -DCMAKE_CXX_COMPILER=clang++-22 -DPython_EXECUTABLE="$PWD/.venv/bin/python" \
  -Dnanobind_DIR="$site_packages/nanobind/cmake"
python scripts/tidy.py build/lint
