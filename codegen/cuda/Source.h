#pragma once

#include "abi/Targets.h"
#include "codegen/PlanExport.h"

namespace mlac::cuda {

/// The variable in which a kernel's PTX states its shared memory.
constexpr llvm::StringLiteral kSharedBytesSuffix = "_shared_bytes";

/// The CUDA source of an entry point: its specs, and a function that instantiates their templates. Unless `sharesSm`,
/// it ignores their `blocksPerSm`, which bounds its registers.
std::string emitSource(const EntryPoint &entry, const Architecture &gpu, bool sharesSm);

} // namespace mlac::cuda
