# NVRTC gets each header under the name that includes it.
file(GLOB_RECURSE templates CONFIGURE_DEPENDS cuda/kernels/*.cuh)
file(GLOB specs CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/abi/*.h)
foreach(path IN LISTS templates)
  file(RELATIVE_PATH name ${CMAKE_CURRENT_SOURCE_DIR}/cuda/kernels ${path})
  list(APPEND embedded ${name}=${path})
endforeach()
foreach(path IN LISTS specs)
  file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${path})
  list(APPEND embedded ${name}=${path})
endforeach()
mlac_embed(EmbeddedKernels.inc ${embedded})

add_library(mlac-codegen STATIC
  ArtifactWriter.cpp PlanExport.cpp
  cpu/AmxPanels.cpp cpu/Attention.cpp cpu/ByteProduct.cpp cpu/CachedRows.cpp cpu/Compress.cpp cpu/CpuBackend.cpp
  cpu/FloatProduct.cpp cpu/KernelBuilder.cpp cpu/LatentAttention.cpp cpu/Linear.cpp cpu/NativeCode.cpp cpu/Number.cpp
  cpu/Panel.cpp cpu/Routing.cpp cpu/RowKernels.cpp cpu/Selection.cpp cpu/Streams.cpp cpu/WordProduct.cpp
  cuda/CudaBackend.cpp cuda/KernelCache.cpp cuda/Nvrtc.cpp cuda/Source.cpp cuda/Templates.cpp EmbeddedKernels.inc
  weights/Folding.cpp weights/Packing.cpp weights/Rounding.cpp weights/WeightFile.cpp)
target_link_libraries(mlac-codegen PUBLIC mlac-frontends mlac-runtime)
mlac_use_dialects(mlac-codegen)

include(${PROJECT_SOURCE_DIR}/cmake/VendorHeaders.cmake)
mlac_use_vendor_headers(mlac-codegen cuda/Nvrtc.cpp)
