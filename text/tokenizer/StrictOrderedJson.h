#pragma once

#include "text/tokenizer/OrderedJson.h"

#include <stop_token>

namespace mlac {

/// `parseStrictJsonObject`, with its limits and its errors, but with the keys in order. It is several times as fast.
OrderedJson parseStrictOrderedObject(std::string_view text, const std::string &origin, const std::stop_token &stop);

} // namespace mlac
