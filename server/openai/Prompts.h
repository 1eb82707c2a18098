// From a request's `prompt` to tokens.
#pragma once

#include "server/generation/Options.h"

namespace mlac::serve {

/// `prompt` is a text, a list of ids, or a list of either.
std::vector<Prompt> readPrompts(const Fields &body, const ServedModel &model);

/// One text, with the request's `suffix` and `add_special_tokens`.
std::vector<int> encodeText(std::string_view text, const Fields &body, const ServedModel &model);

} // namespace mlac::serve
