# The headers of the CUDA driver, NVRTC, NCCL and Open MPI. Nothing links those libraries: they are loaded on demand.
include_guard(GLOBAL)

find_path(OPEN_MPI_INCLUDE_DIR mpi.h PATH_SUFFIXES openmpi REQUIRED)

block()
  set(pins ${CMAKE_CURRENT_LIST_DIR}/nvidia-headers.txt)
  set(folder ${PROJECT_BINARY_DIR}/nvidia)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pins})
  file(SHA256 ${pins} digest)
  if(NOT EXISTS ${folder}/${digest})
    find_program(PIP NAMES pip3 pip REQUIRED)
    message(NOTICE "Downloading NVIDIA's headers")
    file(REMOVE_RECURSE ${folder})
    # The headers are the same on every platform, and not every platform has these wheels.
    execute_process(COMMAND ${PIP} download --quiet --disable-pip-version-check --no-deps --only-binary :all:
                            --platform manylinux2014_x86_64 --requirement ${pins} --dest ${folder}/wheels
                    COMMAND_ERROR_IS_FATAL ANY)
    file(GLOB wheels ${folder}/wheels/*.whl)
    foreach(wheel IN LISTS wheels)
      file(ARCHIVE_EXTRACT INPUT ${wheel} DESTINATION ${folder}/wheels PATTERNS nvidia/*/include/* TOUCH)
    endforeach()
    file(GLOB includes ${folder}/wheels/nvidia/*/include)
    file(COPY ${includes} DESTINATION ${folder})
    file(REMOVE_RECURSE ${folder}/wheels)
    file(TOUCH ${folder}/${digest})
  endif()
endblock()

# mlac_use_vendor_headers(<target> <source>...) shows the headers to these sources alone, so that they cannot spread.
function(mlac_use_vendor_headers target)
  set_property(SOURCE ${ARGN} TARGET_DIRECTORY ${target} APPEND PROPERTY COMPILE_OPTIONS
               -isystem ${PROJECT_BINARY_DIR}/nvidia/include -isystem ${OPEN_MPI_INCLUDE_DIR})
endfunction()
