#pragma once

#include "support/File.h"

#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace mlac::hub {

constexpr int64_t kDigestPieceBytes = 1 << 20;

/// 40 hexadecimal digits.
std::string sha1Of(std::string_view text);

/// `checksum` is the SHA-256 of a file in Git LFS, or git's SHA-1 of any other. `tick` is called between pieces.
bool matchesChecksum(const Path &path, std::string_view checksum, const std::function<void()> &tick);

/// Whether the file at `path` has the contents that the name `blob` stands for: a checksum, or else what
/// `recordAsSound` saw. A file that passes is recorded, and is not read again while its inode, size and times stay.
bool isUnaltered(const Path &path, const std::string &blob, const std::function<void()> &tick);
/// For a file that has just been downloaded.
void recordAsSound(const Path &path, const std::string &blob);
/// The size that `blob` had when it was last sound.
std::optional<int64_t> recordedSize(const std::string &blob);

} // namespace mlac::hub
