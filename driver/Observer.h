#pragma once

#include "codegen/Progress.h"

#include <string>

namespace mlac {

enum class Severity { Note, Warning, Error };

/// How a compile reaches its caller while it runs. It prints nothing itself.
struct CompileObserver {
  /// An error is followed by an Error that ends the compile.
  std::function<void(Severity severity, const std::string &message)> diagnose = [](Severity, const std::string &) {};
  Progress progress = [](std::string_view, int64_t, int64_t) {};
  /// Called, from any thread, before a long task and where one has no progress to tell. It may throw to stop the
  /// compile, as `progress` may, and nothing is then left half written.
  std::function<void()> poll = [] {};
};

} // namespace mlac
