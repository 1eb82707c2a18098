add_library(mlac SHARED Boundary.cpp Model.cpp Session.cpp)
target_link_libraries(mlac PRIVATE mlac-runtime mlac-text)
target_compile_definitions(mlac PRIVATE MLAC_VERSION="${PROJECT_VERSION}")

set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(mlac PRIVATE LINKER:--version-script=${exports} LINKER:--no-undefined)
# The 1 changes only if a program that was built for an earlier release would break.
set_target_properties(mlac PROPERTIES
  SOVERSION 1 LINK_DEPENDS ${exports} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
