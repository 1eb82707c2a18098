add_library(mlac-passes STATIC
  AbsorbMla.cpp AssignPrecision.cpp Choices.cpp ExpandPrompts.cpp Fuse.cpp JoinLinears.cpp LowerToPlan.cpp
  MergeLaunches.cpp Pipeline.cpp PlanMemory.cpp QuantiseWeights.cpp SelectKernels.cpp Shard.cpp SplitPrograms.cpp
  lowering/CpuLowering.cpp lowering/CudaAttention.cpp lowering/CudaLinears.cpp lowering/CudaTiles.cpp
  lowering/Declarations.cpp lowering/GraphLowering.cpp lowering/RowLowering.cpp
  sharding/Cuts.cpp sharding/Parts.cpp)
target_sources(mlac-passes PRIVATE lowering/CudaVariants.cpp tuning/Sites.cpp tuning/TuningFile.cpp EmbeddedTuning.inc)
add_custom_command(
  OUTPUT EmbeddedTuning.inc
  COMMAND ${CMAKE_COMMAND} "-DFILES=h100.json=${CMAKE_CURRENT_SOURCE_DIR}/tuning/h100.json" -DOUTPUT=EmbeddedTuning.inc
          -P ${PROJECT_SOURCE_DIR}/cmake/EmbedFiles.cmake
  DEPENDS tuning/h100.json
  VERBATIM)
mlac_tablegen(mlac-passes Passes.td Passes.h.inc -gen-pass-decls -name=Mlac)
mlac_use_dialects(mlac-passes)
