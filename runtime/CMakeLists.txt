# The C API is a shared library, which holds all of these.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

add_library(mlac-support STATIC
  support/Cgroups.cpp support/Checksum.cpp support/File.cpp support/FileSystem.cpp support/Floats.cpp support/Json.cpp support/MappedFile.cpp
  support/Parallel.cpp support/Units.cpp)
target_link_libraries(mlac-support PUBLIC nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})

add_library(mlac-runtime STATIC
  Artifact.cpp Benchmark.cpp Device.cpp Engine.cpp EngineSizes.cpp Formula.cpp Generation.cpp Manifest.cpp
  ModelText.cpp PagePool.cpp Perplexity.cpp Plan.cpp Profile.cpp Sampling.cpp StepBuilder.cpp TextSettings.cpp
  Trace.cpp Work.cpp
  cpu/CpuDevice.cpp cpu/CpuFeatures.cpp cpu/LargeStack.cpp cpu/ThreadPool.cpp
  cuda/CudaDevice.cpp cuda/Driver.cpp cuda/LibrarySearch.cpp cuda/Nccl.cpp cuda/NcclTransport.cpp
  ranks/Collectives.cpp ranks/Job.cpp ranks/Ranks.cpp ranks/StepMessage.cpp ranks/Watchdog.cpp)
target_link_libraries(mlac-runtime PUBLIC mlac-jinja mlac-support mlac-text)

add_subdirectory(c)
add_subdirectory(serve)
add_subdirectory(text)
add_subdirectory(jinja)
