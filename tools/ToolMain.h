// The exit statuses and error reporting that the tools share.
#pragma once

#include <CLI/CLI.hpp>

#include <functional>

namespace mlac {

/// Parses the command line into `app` and calls `work`. Returns 0 on success, 1 for refused input and 2 for wrong
/// usage, which `work` may report by throwing CLI::ValidationError.
int toolMain(CLI::App &app, int argc, char **argv, const std::function<void()> &work);

} // namespace mlac
