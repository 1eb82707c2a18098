# shellcheck shell=bash
# The toolchain and the libraries from conda-forge, for a system whose apt lacks MLIR 22. They live in the build folder.

conda_prefix=$MLAC_BUILD/conda
# MLIR's archives fit only the very LLVM that they were built with.
conda_llvm=22.1.0
conda_packages=("llvmdev=$conda_llvm" "clangxx=$conda_llvm" "lld=$conda_llvm" cmake ninja ccache
  zlib zstd nlohmann_json cli11 xxhash libcurl openssl pcre2 libutf8proc libboost-devel libedit pip
  gtest gmock lit jinja2 numpy pytest pytest-xdist)

find_conda() { command -v "${MAMBA_EXE:-micromamba}" || command -v mamba || command -v "${CONDA_EXE:-conda}"; }

builds_with_conda() { grep -qs ^MLAC_CONDA_PREFIX: "$MLAC_BUILD/CMakeCache.txt"; }

install_conda_packages() {
  local stamp=$conda_prefix/mlac-packages.txt channel=(--override-channels --channel conda-forge) conda mlir
  [[ $(cat "$stamp" 2>/dev/null) != "${conda_packages[*]}" ]] || return 0
  conda=$(find_conda) || fail "a build with conda-forge's packages needs micromamba, mamba or conda. Install one"

  echo "Installing LLVM, MLIR and the libraries from conda-forge in $conda_prefix" >&2
  # By its address, MLIR comes without its shared library, which mlac does not link and not every mirror has.
  mlir=$("$conda" search "${channel[@]}" --json "mlir=$conda_llvm" |
    sed -n 's/.*"url": *"\([^"]*\/mlir-[^"]*\)".*/\1/p' | tail -n 1) || true
  [[ -n $mlir ]] || fail "$conda does not find mlir $conda_llvm on conda-forge"
  rm -rf "$conda_prefix" "$conda_prefix-openmpi"
  "$conda" create --quiet --yes --prefix "$conda_prefix" "${channel[@]}" "${conda_packages[@]}" >&2 ||
    fail "$conda could not install ${conda_packages[*]}"
  "$conda" install --quiet --yes --prefix "$conda_prefix" "$mlir" >&2 || fail "$conda could not install MLIR"
  # Only for mpi.h. In the environment itself, the tools would load this Open MPI under the system's mpirun.
  "$conda" create --quiet --yes --prefix "$conda_prefix-openmpi" "${channel[@]}" --no-deps "openmpi=5" >&2 ||
    fail "$conda could not install Open MPI's header"
  # The lit tests look for these beside LLVM's other programs.
  ln -sf ../libexec/llvm/{FileCheck,count,not,split-file} "$conda_prefix/bin"
  echo "${conda_packages[*]}" >"$stamp"
}

enter_conda() { export PATH=$conda_prefix/bin:$PATH MLAC_PYTHON=${MLAC_PYTHON:-$conda_prefix/bin/python}; }
