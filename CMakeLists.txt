cmake_minimum_required(VERSION 3.25)
project(mlac VERSION 0.1.0 LANGUAGES CXX)

option(MLAC_BUILD_TESTS "Build the unit tests and the GPU emulator" ON)
option(MLAC_WARNINGS_AS_ERRORS "Stop on a warning in mlac's own source" OFF)
option(MLAC_FUZZ "Build mlac-fuzzer, and everything with the sanitizers; see scripts/fuzz" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
# The C API is a shared library, which holds several of the static ones.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
# Assertions stay on: they guard mlac's own invariants, and none is on a hot path.
set(CMAKE_CXX_FLAGS_RELEASE "-O2")

find_package(Threads REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(CLI11 REQUIRED)
find_file(XXHASH_HEADER xxhash.h REQUIRED)
include(cmake/Embed.cmake)
include(cmake/Mlir.cmake)

include_directories(${PROJECT_SOURCE_DIR})
# Without a timestamp in it, a precompiled header is the same in every build, and ccache can serve its users.
add_compile_options(-ffunction-sections -fdata-sections "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
add_link_options(-fuse-ld=lld LINKER:--gc-sections LINKER:--as-needed)

if(MLAC_FUZZ)
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS")
  add_compile_options(-fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

if(MLAC_BUILD_TESTS)
  add_subdirectory(test)
endif()

add_compile_options(-Wall -Wextra $<$<BOOL:${MLAC_WARNINGS_AS_ERRORS}>:-Werror>)
add_subdirectory(support)
add_subdirectory(runtime)
add_subdirectory(text)
add_subdirectory(server)
add_subdirectory(dialects)
add_subdirectory(frontends)
add_subdirectory(passes)
add_subdirectory(codegen)
add_subdirectory(driver)
add_subdirectory(tools)
add_subdirectory(bench)
if(MLAC_BUILD_TESTS AND NOT MLAC_FUZZ)
  # After the libraries, whose sources it compiles again.
  add_subdirectory(test/sanitized)
endif()

include(cmake/Install.cmake)
include(cmake/Package.cmake)
