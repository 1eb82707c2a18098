#pragma once

#include <string>
#include <string_view>

namespace mlac {

/// Appends `more`, after a blank line unless `text` is empty.
inline void addParagraph(std::string &text, std::string_view more) {
  text.append(text.empty() ? "" : "\n\n").append(more);
}

} // namespace mlac
