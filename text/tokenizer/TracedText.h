// A chat's text, which remembers who wrote each of its bytes.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace mlac {

/// In the order of falling trust.
enum class Author : uint8_t {
  Template,
  Assistant, ///< may write markers, since the model's own answers come back with them
  Other,     ///< a user, the system's prompt or a tool
};

struct Passage {
  uint32_t begin, end; ///< in bytes
  Author author;
};

struct TracedText {
  /// Drops what lies from `size` on.
  void truncate(size_t size) {
    text.resize(size);
    while (!passages.empty() && passages.back().begin >= size)
      passages.pop_back();
    if (!passages.empty() && passages.back().end > size)
      passages.back().end = static_cast<uint32_t>(size);
  }

  std::string text;
  /// In order, and none is empty. What lies outside them is the template's.
  std::vector<Passage> passages;
};

} // namespace mlac
