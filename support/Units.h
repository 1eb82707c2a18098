#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace mlac {

constexpr int64_t kKiB = 1024, kMiB = 1024 * kKiB, kGiB = 1024 * kMiB;

/// "8.54 GiB", "512 bytes".
std::string formatBytes(int64_t bytes);

/// "31,104".
std::string formatCount(int64_t count);

/// Reads "59.75GiB", "12 GB" or "4096". KB to TB count in thousands; KiB to TiB, and K to T, in 1024s.
/// A number without a unit counts bytes. One below `leastWithoutUnit`, such as "24", has lost its unit, and is no size.
std::optional<int64_t> parseBytes(std::string_view text, int64_t leastWithoutUnit = kKiB);

} // namespace mlac
