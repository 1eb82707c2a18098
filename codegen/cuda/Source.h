#pragma once

#include "codegen/PlanExport.h"

namespace mlac::cuda {

/// The variable in which a kernel's PTX states its shared memory.
constexpr llvm::StringLiteral kSharedBytesSuffix = "_shared_bytes";

/// The CUDA source of an entry point: its constants as structs, and a function that instantiates its templates.
/// Unless `sharesSm`, it ignores the constant `blocks_per_sm`, which bounds its registers.
std::string emitSource(const EntryPoint &entry, int capability, bool sharesSm);

} // namespace mlac::cuda
