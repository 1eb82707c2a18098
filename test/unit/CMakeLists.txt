find_package(GTest REQUIRED GLOBAL)

file(GLOB unit_tests CONFIGURE_DEPENDS *Test.cpp)
add_executable(mlac-unit-tests ${unit_tests} RepackKernels.cpp)
target_link_libraries(mlac-unit-tests PRIVATE mlac-driver mlac-emulator mlac-fuzz-targets GTest::gmock GTest::gtest_main)
# The tests take far longer to compile than to run. The libraries that they test stay optimised.
target_compile_options(mlac-unit-tests PRIVATE -O0 -Wall -Wextra)
target_precompile_headers(mlac-unit-tests PRIVATE <gmock/gmock.h> <nlohmann/json.hpp>)
set_target_properties(mlac-unit-tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)

# The tests of the scheduler, the hand-over and the CPU's threads again, with ThreadSanitizer in the code that threads
# share. The library supplies the rest.
set(shared_by_threads
  cache/CacheManager.cpp devices/cpu/ThreadPool.cpp offload/HostWorker.cpp schedule/Batcher.cpp schedule/Roster.cpp
  schedule/Scheduler.cpp schedule/Ticket.cpp)
list(TRANSFORM shared_by_threads PREPEND ${PROJECT_SOURCE_DIR}/runtime/)
add_executable(mlac-race-tests HandOverTest.cpp SchedulerTest.cpp ThreadPoolTest.cpp ${shared_by_threads})
target_link_libraries(mlac-race-tests PRIVATE mlac-runtime GTest::gmock GTest::gtest_main)
target_compile_options(mlac-race-tests PRIVATE -O0 -g1 -fsanitize=thread)
target_link_options(mlac-race-tests PRIVATE -fsanitize=thread)
set_target_properties(mlac-race-tests PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test EXPORT_COMPILE_COMMANDS OFF)
