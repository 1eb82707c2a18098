add_library(mlac-passes STATIC
  Pipeline.cpp
  model/AbsorbMla.cpp model/AssignPrecision.cpp model/KernelLog.cpp model/ExpandPrompts.cpp model/Fuse.cpp
  model/JoinLinears.cpp model/QuantiseWeights.cpp model/SelectKernels.cpp model/Shard.cpp model/SplitPrograms.cpp
  model/EncodeCaches.cpp model/OffloadExperts.cpp model/RoundActivations.cpp
  model/sharding/Cuts.cpp model/sharding/Parts.cpp
  lowering/CacheGroups.cpp
  lowering/CpuLowering.cpp lowering/CudaAttention.cpp lowering/CudaLinears.cpp lowering/CudaTiles.cpp
  lowering/CudaVariants.cpp lowering/Declarations.cpp lowering/GraphLowering.cpp lowering/HopperTiles.cpp
  lowering/LowerToPlan.cpp lowering/OffloadLowering.cpp lowering/RowLowering.cpp lowering/Sites.cpp
  lowering/SparseLowering.cpp
  plan/MergeLaunches.cpp plan/PlanMemory.cpp)
mlac_tablegen(mlac-passes Passes.td Passes.h.inc -gen-pass-decls -name=Mlac)
mlac_use_dialects(mlac-passes)
