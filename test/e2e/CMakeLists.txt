add_executable(run-steps RunSteps.cpp)
target_link_libraries(run-steps PRIVATE mlac-runtime)
set_target_properties(run-steps PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)
