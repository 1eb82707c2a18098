// Turns a model's name into an artifact, by compiling it once into the cache. See docs/reference/model-cache.md.
#pragma once

#include "support/File.h"

#include <functional>
#include <map>
#include <vector>

namespace mlac::store {

/// Some of mlac-compile's flags, each with its values. A switch has none.
using CompileFlags = std::map<std::string, std::vector<std::string>>;

struct Request {
  std::string model; ///< a checkpoint's folder, or `owner/name[@revision]`
  std::string revision;
  CompileFlags flags;
  int device = 0; ///< the GPU that will run it
  /// Gets a line for the user. The compiler writes its own progress to standard error.
  std::function<void(const std::string &line)> note = [](const std::string &) {};
};

/// Whether `model` is a checkpoint's folder or a name on the hub. Anything else is taken for an artifact.
bool needsCompiling(const std::string &model);

/// The model's artifact. Of several processes that lack it, one compiles and the others wait.
Path artifactFor(const Request &request);

} // namespace mlac::store
