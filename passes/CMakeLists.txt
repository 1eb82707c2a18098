add_library(mlac-passes STATIC
  AbsorbMla.cpp AssignPrecision.cpp Choices.cpp ExpandPrompts.cpp Fuse.cpp JoinLinears.cpp LowerToPlan.cpp
  MergeLaunches.cpp Pipeline.cpp PlanMemory.cpp QuantiseWeights.cpp SelectKernels.cpp Shard.cpp SplitPrograms.cpp
  lowering/CpuLowering.cpp lowering/CudaAttention.cpp lowering/CudaLowering.cpp lowering/CudaTiles.cpp
  lowering/Declarations.cpp lowering/GraphLowering.cpp lowering/RowLowering.cpp
  sharding/Cuts.cpp sharding/Parts.cpp)
mlac_tablegen(mlac-passes Passes.td Passes.h.inc -gen-pass-decls -name=Mlac)
mlac_use_dialects(mlac-passes)
