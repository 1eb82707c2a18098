# Builds with the compiler and the libraries of the conda environment MLAC_CONDA_PREFIX, and none of the system's.
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES MLAC_CONDA_PREFIX)

set(CMAKE_CXX_COMPILER ${MLAC_CONDA_PREFIX}/bin/clang++)
set(LLVM_CONFIG ${MLAC_CONDA_PREFIX}/bin/llvm-config CACHE FILEPATH "")
set(OPEN_MPI_INCLUDE_DIR ${MLAC_CONDA_PREFIX}-openmpi/include CACHE PATH "")
set(CMAKE_PREFIX_PATH ${MLAC_CONDA_PREFIX})
set(CMAKE_IGNORE_PREFIX_PATH / /usr /usr/local)

# Clang's default configuration there names this sysroot, but also writes the environment's path into every binary.
file(GLOB CMAKE_SYSROOT ${MLAC_CONDA_PREFIX}/*-conda-linux-gnu/sysroot)
set(CMAKE_CXX_FLAGS_INIT --no-default-config)

# The environment's C++ library is newer than the system's, which a program that loads libmlac may already have loaded.
set(CMAKE_EXE_LINKER_FLAGS_INIT "-static-libstdc++ -static-libgcc")
set(CMAKE_SHARED_LINKER_FLAGS_INIT ${CMAKE_EXE_LINKER_FLAGS_INIT})

# The environment's CMake has dropped its own FindBoost, and Boost brings a package file.
set(CMAKE_POLICY_DEFAULT_CMP0167 NEW)
