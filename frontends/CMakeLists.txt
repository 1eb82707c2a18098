# The readers need no MLIR, so they can be fuzzed under the sanitizers.
add_library(mlac-checkpoint STATIC
  checkpoint/CheckedTensors.cpp checkpoint/Layouts.cpp checkpoint/RandomTensors.cpp checkpoint/Safetensors.cpp
  checkpoint/Spellings.cpp checkpoint/Weight.cpp checkpoint/WeightReader.cpp
  checkpoint/ZeroedTensors.cpp
  config/Config.cpp config/Quantisation.cpp config/QuantisationMethods.cpp config/QuantisationSchemes.cpp
  config/Rope.cpp)
target_link_libraries(mlac-checkpoint PRIVATE mlac-text)
mlac_use_support(mlac-checkpoint)

add_library(mlac-frontends STATIC
  Family.cpp Frontend.cpp
  blocks/Attention.cpp blocks/Decoder.cpp blocks/GraphBuilder.cpp blocks/HyperConnections.cpp blocks/Mlps.cpp
  blocks/SparseAttention.cpp
  checkpoint/DeclaredWeights.cpp checkpoint/UnusedTensors.cpp)
target_link_libraries(mlac-frontends PUBLIC mlac-checkpoint)
mlac_use_dialects(mlac-frontends)

# Nothing names a family, so a linker would leave it out of an archive. These are objects for that reason.
file(GLOB families CONFIGURE_DEPENDS families/*.cpp)
add_library(mlac-families OBJECT ${families})
target_link_libraries(mlac-families PUBLIC mlac-frontends)
mlac_use_dialects(mlac-families)
