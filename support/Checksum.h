// Detects accidental damage. A checksum is the XXH3 of the XXH3s of a file's pieces, so threads can share the work.
#pragma once

#include "support/File.h"
#include "support/Units.h"

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace mlac {

class Checksum {
public:
  static constexpr int64_t kPieceBytes = 8 * kMiB;

  explicit Checksum(int64_t bytes);

  int64_t pieces() const { return std::ssize(hashes); }
  /// Different pieces may be added in any order, and at once.
  void addPiece(int64_t index, std::span<const std::byte> piece);
  /// 32 hexadecimal digits.
  std::string text() const;

private:
  std::vector<uint64_t> hashes;
};

std::string checksumOf(std::span<const std::byte> bytes);
std::string checksumOf(const File &file);
inline std::string checksumOf(std::string_view text) { return checksumOf(std::as_bytes(std::span(text))); }

/// The XXH3-128 of `text`, in 32 hexadecimal digits: a name for its content.
std::string digestOf(std::string_view text);

} // namespace mlac
