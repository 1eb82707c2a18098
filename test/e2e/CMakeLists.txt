add_executable(run-steps RunSteps.cpp)
target_link_libraries(run-steps PRIVATE mlac-runtime)
set_target_properties(run-steps PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)

add_executable(tokenize Tokenize.cpp)
target_link_libraries(tokenize PRIVATE mlac-text)
target_compile_options(tokenize PRIVATE -O0)
set_target_properties(tokenize PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)

add_executable(run-jobs RunJobs.cpp)
target_link_libraries(run-jobs PRIVATE mlac-runtime)
target_compile_options(run-jobs PRIVATE -O0)
set_target_properties(run-jobs PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)

add_executable(render-templates RenderTemplates.cpp)
target_link_libraries(render-templates PRIVATE mlac-text)
target_compile_options(render-templates PRIVATE -O0)
set_target_properties(render-templates PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)

add_executable(walk-grammars WalkGrammars.cpp)
target_link_libraries(walk-grammars PRIVATE mlac-grammar)
target_compile_options(walk-grammars PRIVATE -O0)
set_target_properties(walk-grammars PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)
