// The model on a tool's command line: an artifact, or what to compile into the cache and how.
#pragma once

#include "driver/store/Store.h"

#include <CLI/CLI.hpp>

namespace mlac {

class ModelName {
public:
  /// Declares the positional argument, and those of mlac-compile's flags that matter to someone who runs the result.
  void declare(CLI::App &app);
  /// For a tool that is not itself run under mpirun, which otherwise gives the number.
  void declareRanks(CLI::App &app);

  /// Compiles the model if it must. `device` is the GPU that will run it.
  Path artifact(int device) const;

private:
  void declareFlag(CLI::App &app, const std::string &flag, const std::string &type, const std::string &help);

  store::Request request;
  std::string tool;
};

} // namespace mlac
