#pragma once

#include <string>
#include <string_view>

namespace mlac {

/// Unicode's composed normal form of `text`, which is valid UTF-8, as `tokenizers` computes it.
std::string toNfc(std::string_view text);

/// The offset of the first character that normalising keeps apart from all that comes before it, or the text's size.
size_t firstNfcBoundary(std::string_view text);

} // namespace mlac
