#pragma once

#include <string>
#include <string_view>

namespace mlac {

/// Unicode's composed normal form of `text`, which is valid UTF-8, as `tokenizers` computes it.
std::string toNfc(std::string_view text);

} // namespace mlac
