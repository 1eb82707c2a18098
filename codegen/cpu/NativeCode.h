// From LLVM IR to an image that the runtime can run without a linker.
#pragma once

#include "llvm/ADT/StringMap.h"

#include <memory>
#include <string>
#include <vector>

namespace llvm {
class Module;
class TargetMachine;
} // namespace llvm

namespace mlac::cpu {

/// Code and constants in one position-independent piece, which refers to nothing outside itself.
struct Image {
  std::string bytes;
  llvm::StringMap<int64_t> functions; ///< where each starts
};

/// LLVM's optimiser and code generator, for this machine's instruction set.
class NativeCompiler {
public:
  explicit NativeCompiler(const std::vector<std::string> &features);
  ~NativeCompiler();

  void optimise(llvm::Module &module) const;
  std::string assembly(const llvm::Module &module) const;
  Image link(const llvm::Module &module) const;

private:
  std::string emit(const llvm::Module &module, bool asText) const;

  std::unique_ptr<llvm::TargetMachine> machine;
};

} // namespace mlac::cpu
