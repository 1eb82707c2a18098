add_library(mlac-scheduler STATIC
  Batcher.cpp EngineExecutor.cpp Logprobs.cpp PageCache.cpp Roster.cpp Scheduler.cpp Sizing.cpp Ticket.cpp)
target_link_libraries(mlac-scheduler PUBLIC mlac-runtime)
