include(${PROJECT_SOURCE_DIR}/cmake/VendorHeaders.cmake)

set(calling_vendors
  cuda/CudaDevice.cpp cuda/CudaExperts.cpp cuda/Driver.cpp cuda/Nccl.cpp cuda/NcclTransport.cpp ranks/Ranks.cpp
  ranks/Watchdog.cpp)
target_sources(mlac-runtime PRIVATE
  Device.cpp cpu/CpuDevice.cpp cpu/CpuFeatures.cpp cpu/LargeStack.cpp cpu/ThreadPool.cpp cuda/LibrarySearch.cpp
  ranks/Collectives.cpp ${calling_vendors})
mlac_use_vendor_headers(mlac-runtime ${calling_vendors})
