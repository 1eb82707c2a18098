#pragma once

#include <string>
#include <string_view>

namespace mlac {

/// UTF-8 text for a terminal, which would obey its control characters. All but the newline and the tab become their
/// pictures, such as U+241B for an escape, or U+FFFD where they have none. A carriage return is dropped.
inline std::string visible(std::string_view text) {
  std::string shown;
  for (size_t index = 0; index < text.size(); ++index) {
    const auto byte = static_cast<unsigned char>(text[index]);
    if (byte == 0xc2 && index + 1 < text.size() && static_cast<unsigned char>(text[index + 1]) < 0xa0) {
      shown += "\ufffd";
      ++index;
    } else if (byte >= ' ' || byte == '\n' || byte == '\t') {
      shown += text[index];
    } else if (byte != '\r') {
      shown += {'\xe2', '\x90', static_cast<char>(0x80 + byte)};
    }
  }
  return shown;
}

} // namespace mlac
