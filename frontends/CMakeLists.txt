add_subdirectory(hub)

add_library(mlac-checkpoint STATIC
  Config.cpp Quantisation.cpp Rope.cpp
  checkpoint/RandomTensors.cpp checkpoint/Safetensors.cpp checkpoint/WeightReader.cpp)
target_link_libraries(mlac-checkpoint PUBLIC mlac-support)

add_library(mlac-frontends STATIC DeclaredWeights.cpp DeepSeek.cpp Frontend.cpp GraphBuilder.cpp)
target_link_libraries(mlac-frontends PUBLIC mlac-checkpoint)
mlac_use_dialects(mlac-frontends)
