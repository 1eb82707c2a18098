# The headers of the CUDA driver, NVRTC, NCCL and Open MPI. Nothing links those libraries: they are loaded on demand.
include_guard(GLOBAL)

find_path(OPEN_MPI_INCLUDE_DIR mpi.h PATH_SUFFIXES openmpi REQUIRED)

include(${CMAKE_CURRENT_LIST_DIR}/Download.cmake)

block()
  set(folder ${PROJECT_BINARY_DIR}/nvidia)
  # The headers are the same on every platform, and not every platform has these wheels.
  mlac_download("NVIDIA's headers" PINS ${CMAKE_CURRENT_LIST_DIR}/nvidia-headers.txt INTO ${folder}
                PIP --only-binary :all: --platform manylinux2014_x86_64 PATTERNS nvidia/*/include/*)
  file(GLOB includes ${folder}/nvidia/*/include)
  file(COPY ${includes} DESTINATION ${folder})
endblock()

# mlac_use_vendor_headers(<target> <source>...) shows the headers to these sources alone, so that they cannot spread.
function(mlac_use_vendor_headers target)
  set_property(SOURCE ${ARGN} TARGET_DIRECTORY ${target} APPEND PROPERTY COMPILE_OPTIONS
               -isystem ${PROJECT_BINARY_DIR}/nvidia/include -isystem ${OPEN_MPI_INCLUDE_DIR})
endfunction()
