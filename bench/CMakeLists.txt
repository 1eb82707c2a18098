add_executable(tokenizer-speed EXCLUDE_FROM_ALL TokenizerSpeed.cpp)
target_link_libraries(tokenizer-speed PRIVATE mlac-text)
set_target_properties(tokenizer-speed PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)

add_executable(scheduler-cost EXCLUDE_FROM_ALL SchedulerCost.cpp)
target_link_libraries(scheduler-cost PRIVATE mlac-runtime)
set_target_properties(scheduler-cost PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)

add_executable(cpu-limits EXCLUDE_FROM_ALL CpuLimits.cpp)
target_link_libraries(cpu-limits PRIVATE mlac-support)
target_compile_options(cpu-limits PRIVATE -march=native -Wno-ignored-attributes)
set_target_properties(cpu-limits PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
