add_subdirectory(hub)

add_library(mlac-checkpoint STATIC
  Config.cpp Quantisation.cpp Rope.cpp
  checkpoint/CheckedTensors.cpp checkpoint/Layouts.cpp checkpoint/RandomTensors.cpp checkpoint/Safetensors.cpp
  checkpoint/Spellings.cpp checkpoint/Weight.cpp checkpoint/WeightReader.cpp
  quantisation/Methods.cpp quantisation/Schemes.cpp)
target_link_libraries(mlac-checkpoint PUBLIC mlac-support PRIVATE mlac-text)

add_library(mlac-frontends STATIC
  DeclaredWeights.cpp Family.cpp Frontend.cpp GraphBuilder.cpp UnusedTensors.cpp
  blocks/Attention.cpp blocks/Decoder.cpp blocks/Mlps.cpp)
target_link_libraries(mlac-frontends PUBLIC mlac-checkpoint)
mlac_use_dialects(mlac-frontends)

# Nothing names a family, so a linker would leave it out of an archive. These are objects for that reason.
file(GLOB families CONFIGURE_DEPENDS families/*.cpp)
add_library(mlac-families OBJECT ${families})
target_link_libraries(mlac-families PUBLIC mlac-frontends)
mlac_use_dialects(mlac-families)
