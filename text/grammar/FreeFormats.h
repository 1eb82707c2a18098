#pragma once

#include <algorithm>
#include <array>
#include <string_view>

namespace mlac {

/// Whether any string has this "format" of JSON Schema.
inline bool isFreeFormat(std::string_view format) {
  constexpr std::array<std::string_view, 5> kFormats = {"binary", "directory-path", "file-path", "password", "path"};
  return std::ranges::find(kFormats, format) != kFormats.end();
}

} // namespace mlac
