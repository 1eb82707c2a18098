// From a request's `prompt` or `messages` to tokens.
#pragma once

#include "server/ServedModel.h"
#include "server/openai/Fields.h"

namespace mlac::serve {

constexpr int kMaxChoices = 2048; ///< in one request: its prompts times `n`

struct Prompt {
  std::vector<int> tokens;
  std::optional<std::string> text; ///< as the client wrote it, where it did
};

/// `prompt` is a text, a list of ids, or a list of either.
std::vector<Prompt> readPrompts(const Fields &body, const ServedModel &model);

/// One text, with the request's `suffix` and `add_special_tokens`.
std::vector<int> encodeText(std::string_view text, const Fields &body, const ServedModel &model);

/// `messages`, through the model's chat template. Where they `mustFit`, a text far past the context is refused early.
std::vector<int> encodeMessages(const Fields &body, const ServedModel &model, bool mustFit);

/// `length` is the prompt's, in words.
[[noreturn]] void refuseLength(const std::string &field, const std::string &length, const ServedModel &model);

} // namespace mlac::serve
