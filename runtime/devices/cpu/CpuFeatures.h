#pragma once

#include <array>
#include <string>
#include <vector>

namespace mlac {

/// This machine's instruction set, as `uname -m` prints it.
std::string hostMachine();

constexpr std::array kAmxFeatures = {"amx-tile", "amx-int8", "amx-bf16"};

/// The extensions that generated code may use and this processor has, by LLVM's names. The compiler enables no
/// others, so the runtime can check every one. A process must ask Linux for AMX before it uses it, and this does.
std::vector<std::string> hostCpuFeatures();

} // namespace mlac
