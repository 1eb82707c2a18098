// Small tokenizer.json files for tests.
#pragma once

#include "support/Json.h"
#include "text/tokenizer/Tiktoken.h"
#include "text/tokenizer/Vocabulary.h"

namespace mlac {

/// GLM has the same.
constexpr std::string_view kLlama3Pattern = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
                                            R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

inline Json plainByteLevel() { return {{"type", "ByteLevel"}, {"add_prefix_space", false}, {"use_regex", false}}; }

/// A pre-tokenizer.
inline Json splitting(std::string_view pattern, const char *behavior = "Isolated", bool invert = false) {
  const Json split = {{"type", "Split"}, {"pattern", {{"Regex", pattern}}}, {"behavior", behavior}, {"invert", invert}};
  return {{"type", "Sequence"}, {"pretokenizers", {split, plainByteLevel()}}};
}

inline Json addedToken(const std::string &content, Json settings = Json::object()) {
  settings["content"] = content;
  return settings;
}

/// Each byte is its own id, and the results of the merges follow from 256. `changes` is a JSON merge patch.
inline Json tokenizerFile(const std::vector<std::string> &merges = {}, const Json &changes = Json::object()) {
  Json vocab;
  for (int byte = 0; byte < 256; ++byte)
    vocab[spellBytes(std::string(1, static_cast<char>(byte)))] = byte;
  for (std::string merge : merges) {
    std::erase(merge, ' ');
    vocab.emplace(merge, vocab.size());
  }
  Json file = {{"model", {{"type", "BPE"}, {"vocab", vocab}, {"merges", merges}}},
               {"pre_tokenizer", plainByteLevel()},
               {"decoder", plainByteLevel()}};
  file.merge_patch(changes);
  return file;
}

} // namespace mlac
