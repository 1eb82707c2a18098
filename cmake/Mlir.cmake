# MLIR and LLVM, linked statically so that mlac-compile runs on hosts that have neither.
#
# MLIR's own CMake targets pull in the shared libLLVM. So the archives are named directly: lld takes the members
# that it needs in any order, and --gc-sections drops the rest.

find_program(LLVM_CONFIG NAMES llvm-config-22 llvm-config REQUIRED)
foreach(query IN ITEMS version bindir libdir includedir)
  execute_process(COMMAND ${LLVM_CONFIG} --${query} OUTPUT_VARIABLE LLVM_${query}
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
endforeach()
if(NOT LLVM_version MATCHES "^22\\.")
  message(FATAL_ERROR "mlac needs LLVM and MLIR 22, and ${LLVM_CONFIG} is ${LLVM_version}. Set -DLLVM_CONFIG=PATH.")
endif()
find_program(MLIR_TBLGEN mlir-tblgen PATHS ${LLVM_bindir} NO_DEFAULT_PATH REQUIRED)
find_library(ZLIB_LIBRARY z REQUIRED)
find_library(ZSTD_LIBRARY zstd REQUIRED)
file(GLOB MLIR_ARCHIVES ${LLVM_libdir}/libMLIR*.a ${LLVM_libdir}/libLLVM*.a)

add_library(mlir INTERFACE)
target_include_directories(mlir SYSTEM INTERFACE ${LLVM_includedir} ${PROJECT_BINARY_DIR})
target_link_libraries(mlir INTERFACE ${MLIR_ARCHIVES} ${ZLIB_LIBRARY} ${ZSTD_LIBRARY} Threads::Threads ${CMAKE_DL_LIBS})

# Stands in for mlir-tblgen's dependency files, which do not escape a space in a path.
file(GLOB_RECURSE MLAC_DIALECT_DEFINITIONS CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/dialects/*.td)

# mlac_tablegen(<target> <file.td> <output> <flags>...) makes <target> wait for the generated <output>.
function(mlac_tablegen target source output)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${MLIR_TBLGEN} ${ARGN} -I ${LLVM_includedir} -I ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/${source}
            -o ${CMAKE_CURRENT_BINARY_DIR}/${output} --write-if-changed
    DEPENDS ${source} ${MLAC_DIALECT_DEFINITIONS} ${MLIR_TBLGEN}
    VERBATIM)
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${output})
endfunction()

# Shares the dialects' precompiled header, which halves the time to compile a file that uses MLIR.
function(mlac_use_dialects target)
  target_link_libraries(${target} PUBLIC mlac-dialects)
  target_precompile_headers(${target} REUSE_FROM mlac-dialects)
endfunction()
