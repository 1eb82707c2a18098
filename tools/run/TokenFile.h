#pragma once

#include "support/File.h"

#include <vector>

namespace mlac {

/// Reads token ids that commas or white space separate. A list may stand in brackets, as Python prints it.
std::vector<int> readTokenFile(const Path &path);

} // namespace mlac
