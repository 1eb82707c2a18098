file(GLOB templates CONFIGURE_DEPENDS cuda/kernels/*.cuh)
set(step_header ${PROJECT_SOURCE_DIR}/runtime/Step.h)
set(embedded runtime/Step.h=${step_header})
foreach(path IN LISTS templates)
  cmake_path(GET path FILENAME name)
  list(APPEND embedded ${name}=${path})
endforeach()
add_custom_command(
  OUTPUT EmbeddedKernels.inc
  COMMAND ${CMAKE_COMMAND} "-DFILES=${embedded}" -DOUTPUT=EmbeddedKernels.inc -P ${PROJECT_SOURCE_DIR}/cmake/EmbedFiles.cmake
  DEPENDS ${templates} ${step_header}
  VERBATIM)

add_library(mlac-codegen STATIC
  ArtifactWriter.cpp PlanExport.cpp
  cpu/Attention.cpp cpu/ByteProduct.cpp cpu/CpuBackend.cpp cpu/FloatProduct.cpp cpu/KernelBuilder.cpp
  cpu/LatentAttention.cpp cpu/Linear.cpp cpu/NativeCode.cpp cpu/Number.cpp cpu/Routing.cpp cpu/RowKernels.cpp
  cuda/CudaBackend.cpp cuda/KernelCache.cpp cuda/Nvrtc.cpp cuda/Source.cpp cuda/Templates.cpp EmbeddedKernels.inc
  weights/Folding.cpp weights/Packing.cpp weights/Rounding.cpp weights/WeightFile.cpp)
target_link_libraries(mlac-codegen PUBLIC mlac-frontends mlac-runtime)
mlac_use_dialects(mlac-codegen)
