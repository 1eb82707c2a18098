// The flags and the warning for drafts, which mlac-run and mlac-serve share.
#pragma once

#include "runtime/draft/DraftOptions.h"

#include <CLI/CLI.hpp>

namespace mlac {

constexpr const char *kNoRoomForDraft =
    "the draft layer does not fit beside the model and its context, so drafts come from lookups alone";

inline void declareDraftOptions(CLI::App &app, DraftOptions &drafts) {
  using enum DraftOptions::Source;
  static const std::map<std::string, DraftOptions::Source> sources = {
      {"auto", Auto}, {"none", None}, {"lookup", Lookup}, {"mtp", Mtp}};
  app.add_option_function<std::string>(
         "--draft", [&](const std::string &name) { drafts.source = sources.at(name); },
         "Where guesses at the next tokens come from, so that a step can give several (default auto)")
      ->check(CLI::IsMember(sources));
  app.add_option("--draft-tokens", drafts.tokens, "The most guesses for a sequence in one step")
      ->check(CLI::Range(0, DraftOptions::kMostTokens))
      ->capture_default_str();
}

} // namespace mlac
