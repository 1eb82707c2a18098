add_library(mlac-support STATIC
  Cgroups.cpp Checksum.cpp File.cpp FileSystem.cpp Floats.cpp Json.cpp MappedFile.cpp Parallel.cpp Units.cpp)
target_link_libraries(mlac-support PUBLIC nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})
target_precompile_headers(mlac-support PRIVATE
  <algorithm> <cmath> <filesystem> <fstream> <functional> <mutex> <optional> <span> <sstream> <nlohmann/json.hpp>)

# Shares the precompiled header. The files are small and many, and those headers would take much of their time.
function(mlac_use_support target)
  target_link_libraries(${target} PUBLIC mlac-support)
  target_precompile_headers(${target} REUSE_FROM mlac-support)
endfunction()
