add_library(mlac-fuzz-targets STATIC
  AnswerTarget.cpp
  ArtifactTargets.cpp
  CheckpointTargets.cpp
  Mutator.cpp
  TemplateTarget.cpp
  TextTargets.cpp)
target_link_libraries(mlac-fuzz-targets PUBLIC mlac-checkpoint mlac-runtime mlac-text)
target_compile_options(mlac-fuzz-targets PRIVATE -Wall -Wextra)

if(MLAC_FUZZ)
  add_executable(mlac-fuzzer Fuzzer.cpp)
  target_link_libraries(mlac-fuzzer PRIVATE mlac-fuzz-targets)
  target_link_options(mlac-fuzzer PRIVATE -fsanitize=fuzzer)
  # Only the readers' coverage should steer the search.
  target_compile_options(mlac-fuzz-targets PRIVATE -fno-sanitize=fuzzer-no-link)
else()
  target_compile_options(mlac-fuzz-targets PRIVATE -O0)
endif()
