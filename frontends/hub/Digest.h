#pragma once

#include "runtime/support/File.h"

#include <functional>
#include <string>
#include <string_view>

namespace mlac::hub {

/// 40 hexadecimal digits.
std::string sha1Of(std::string_view text);

/// `checksum` is the SHA-256 of a file in Git LFS, or git's SHA-1 of any other. `tick` is called between pieces.
bool matchesChecksum(const Path &path, std::string_view checksum, const std::function<void()> &tick);

} // namespace mlac::hub
