add_library(mlac-runtime STATIC
  artifact/Artifact.cpp artifact/Formula.cpp artifact/Manifest.cpp artifact/Offload.cpp artifact/OutputGuard.cpp
  artifact/Plan.cpp artifact/PlanUpgrade.cpp artifact/Work.cpp
  cache/CacheManager.cpp
  draft/Drafter.cpp draft/LayerDrafter.cpp draft/Lookup.cpp
  engine/Engine.cpp engine/EngineSizes.cpp engine/Followers.cpp engine/Recordings.cpp engine/Redrawer.cpp
  engine/Sampling.cpp engine/StepBuilder.cpp engine/StepMessage.cpp
  offload/ExpertChoice.cpp offload/HostExperts.cpp offload/HostWorker.cpp
  profile/Benchmark.cpp profile/Profile.cpp profile/Trace.cpp
  schedule/Batcher.cpp schedule/Drafting.cpp schedule/EngineExecutor.cpp schedule/Logprobs.cpp schedule/Roster.cpp
  schedule/Runner.cpp schedule/Scheduler.cpp schedule/Sizing.cpp schedule/Ticket.cpp
  session/ArtifactText.cpp session/RunnerPool.cpp session/Scoring.cpp session/Session.cpp)
target_link_libraries(mlac-runtime PUBLIC mlac-text)
mlac_use_support(mlac-runtime)

add_subdirectory(c)
add_subdirectory(devices)
