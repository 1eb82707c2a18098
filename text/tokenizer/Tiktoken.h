// Kimi's tokenizer comes as a `tiktoken.model`: a line for each token, with its bytes in base64 and its id.
#pragma once

#include "support/Json.h"

namespace mlac {

/// The file has no pattern. This one is in Kimi's Python script.
constexpr std::string_view kKimiPattern =
    R"([\p{Han}]+)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

/// The text of a `tokenizer.json` that gives the same ids. `addedTokens` name some of the ids after the file's, in the
/// form that `tokenizer.json` has for them. `origin` names the file in errors.
std::string convertTiktoken(std::string_view file, const Json &addedTokens, const std::string &origin);

} // namespace mlac
