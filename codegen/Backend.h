#pragma once

#include "codegen/PlanExport.h"
#include "codegen/Progress.h"
#include "runtime/artifact/Manifest.h"

#include <map>

namespace mlac {

/// What ptxas made of one kernel.
struct KernelUsage {
  std::string name;
  int registers = 0, sharedBytes = 0, spillBytes = 0;
  bool serialisesWgmma = false; ///< it waits for each, which the source meant to overlap
};

struct GeneratedCode {
  std::map<std::string, std::string> files; ///< by their paths inside the artifact
  std::vector<KernelUsage> usage;           ///< CUDA only
};

/// Receives a file for --dump-ir, by its name.
using DumpSink = std::function<void(const std::string &name, std::string_view contents)>;

/// Turns a plan's entry points into code. Making one checks that it has its tools, before any long work.
class Backend {
public:
  virtual ~Backend() = default;

  /// Also completes the plan's kernels, and says in `manifest` what machine the code needs. `dump` may be empty.
  virtual GeneratedCode generate(ExportedPlan &exported, Manifest &manifest, const DumpSink &dump,
                                 const Progress &progress) = 0;
};

} // namespace mlac
