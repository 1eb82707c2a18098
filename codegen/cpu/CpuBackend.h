#pragma once

#include "codegen/Backend.h"

namespace mlac {

std::unique_ptr<Backend> createCpuBackend(llvm::StringRef arch);

} // namespace mlac
