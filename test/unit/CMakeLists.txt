find_package(GTest REQUIRED)

add_executable(mlac-unit-tests
  ChecksumTest.cpp FileTest.cpp FloatsTest.cpp FormulaTest.cpp JsonTest.cpp KernelOffsetsTest.cpp PagePoolTest.cpp
  ParallelTest.cpp PlanTest.cpp RandomTensorsTest.cpp RopeTest.cpp StepBuilderTest.cpp ThreadPoolTest.cpp UnitsTest.cpp
  WeightReaderTest.cpp)
target_sources(mlac-unit-tests PRIVATE CgroupsTest.cpp ModelTextTest.cpp PacingTest.cpp RanksTest.cpp WorkTest.cpp)
target_sources(mlac-unit-tests PRIVATE MappedFileTest.cpp SearchTest.cpp)
target_link_libraries(mlac-unit-tests PRIVATE mlac-driver)
target_link_libraries(mlac-unit-tests PRIVATE mlac-checkpoint mlac-emulator mlac-runtime GTest::gmock GTest::gtest_main)
target_sources(mlac-unit-tests PRIVATE FuzzTargetsTest.cpp PatternTest.cpp TextStreamTest.cpp TokenizerTest.cpp)
target_link_libraries(mlac-unit-tests PRIVATE mlac-fuzz-targets mlac-text)
target_sources(mlac-unit-tests PRIVATE TemplateTest.cpp)
target_link_libraries(mlac-unit-tests PRIVATE mlac-jinja)
# The tests take far longer to compile than to run. The libraries that they test stay optimised.
target_compile_options(mlac-unit-tests PRIVATE -O0 -Wall -Wextra)
target_precompile_headers(mlac-unit-tests PRIVATE <gmock/gmock.h> <nlohmann/json.hpp>)
set_target_properties(mlac-unit-tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)

target_sources(mlac-unit-tests PRIVATE BatcherTest.cpp LogprobsTest.cpp SchedulerTest.cpp SizingTest.cpp)
target_link_libraries(mlac-unit-tests PRIVATE mlac-scheduler)

# The scheduler's tests again, with ThreadSanitizer in the code that threads share. The library supplies the rest.
set(shared_by_threads Batcher.cpp PageCache.cpp Roster.cpp Scheduler.cpp Ticket.cpp)
list(TRANSFORM shared_by_threads PREPEND ${PROJECT_SOURCE_DIR}/runtime/serve/)
add_executable(mlac-race-tests SchedulerTest.cpp ${shared_by_threads})
target_link_libraries(mlac-race-tests PRIVATE mlac-scheduler GTest::gmock GTest::gtest_main)
target_compile_options(mlac-race-tests PRIVATE -O0 -g1 -fsanitize=thread)
target_link_options(mlac-race-tests PRIVATE -fsanitize=thread)
set_target_properties(mlac-race-tests PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test EXPORT_COMPILE_COMMANDS OFF)
