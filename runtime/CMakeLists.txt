add_library(mlac-runtime STATIC
  artifact/Artifact.cpp artifact/Formula.cpp artifact/Manifest.cpp artifact/OutputGuard.cpp artifact/Plan.cpp
  artifact/Work.cpp
  cache/PageCache.cpp cache/PagePool.cpp
  engine/Engine.cpp engine/EngineSizes.cpp engine/Followers.cpp engine/Sampling.cpp engine/StepBuilder.cpp
  engine/StepMessage.cpp
  profile/Benchmark.cpp profile/Profile.cpp profile/Trace.cpp
  schedule/Batcher.cpp schedule/EngineExecutor.cpp schedule/Generation.cpp schedule/Logprobs.cpp schedule/Perplexity.cpp
  schedule/Roster.cpp schedule/Scheduler.cpp schedule/Sizing.cpp schedule/Ticket.cpp)
mlac_use_support(mlac-runtime)

add_subdirectory(c)
add_subdirectory(devices)
