find_package(Boost REQUIRED COMPONENTS context)
include(${PROJECT_SOURCE_DIR}/cmake/VendorHeaders.cmake)

add_library(mlac-emulator SHARED Emulator.cpp WarpOperations.cpp)
target_link_libraries(mlac-emulator PRIVATE Boost::context)
# Kernels are compiled against this folder's ptx.cuh. They read memory through types of their choosing, as GPUs allow.
target_include_directories(mlac-emulator INTERFACE ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/codegen/cuda/kernels)
target_compile_options(mlac-emulator INTERFACE -fno-strict-aliasing -Wno-pass-failed)

add_library(mlac-fake-driver SHARED FakeDriver.cpp)
target_link_libraries(mlac-fake-driver PRIVATE mlac-emulator)
set_target_properties(mlac-fake-driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
mlac_use_vendor_headers(mlac-fake-driver FakeDriver.cpp)

add_library(mlac-fake-nccl SHARED FakeNccl.cpp)
target_link_libraries(mlac-fake-nccl PRIVATE mlac-fake-driver ${CMAKE_DL_LIBS})
set_target_properties(mlac-fake-nccl PROPERTIES OUTPUT_NAME nccl SOVERSION 2)
mlac_use_vendor_headers(mlac-fake-nccl FakeNccl.cpp)

if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_library(mlac-fake-amx SHARED FakeAmx.cpp)
endif()
