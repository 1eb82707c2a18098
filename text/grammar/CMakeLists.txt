option(MLAC_XGRAMMAR "Download and build XGrammar, for structured output" ON)

if(MLAC_XGRAMMAR)
  include(${PROJECT_SOURCE_DIR}/cmake/XGrammar.cmake)
  add_library(mlac-grammar STATIC ChildProcess.cpp Complaints.cpp Grammar.cpp Regex.cpp Schema.cpp SchemaMerge.cpp
                                  StructuralTag.cpp)
  target_link_libraries(mlac-grammar PRIVATE xgrammar)
else()
  add_library(mlac-grammar STATIC NoGrammar.cpp)
endif()
target_link_libraries(mlac-grammar PUBLIC mlac-text)
mlac_use_support(mlac-grammar)
