#pragma once

#include <string>
#include <vector>

namespace mlac {

/// This machine's instruction set, as `uname -m` prints it.
std::string hostMachine();

/// The extensions that generated code may use and this processor has, by LLVM's names. The compiler enables no
/// others, so the runtime can check every one.
std::vector<std::string> hostCpuFeatures();

} // namespace mlac
