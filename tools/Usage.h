// What the tools say about their command lines.
#pragma once

#include <CLI/CLI.hpp>

#include <span>

namespace mlac {

/// Makes the help of `app` and its commands list each flag with its value and its meaning, and none of its checks.
void usePlainHelp(CLI::App &app);

/// A line for each of vLLM's flags among `words` that `app` lacks, with what mlac has in its place.
std::string hintsForVllmFlags(const CLI::App &app, std::span<char *const> words);

} // namespace mlac
