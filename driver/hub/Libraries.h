// libcurl and libcrypto bring some thirty other libraries with them. They are loaded only for a download, so that
// mlac-compile starts on a host that has neither.
#pragma once

#include "support/SharedLibrary.h"

#include <initializer_list>

namespace mlac::hub {

/// The first of `names` that loads. `package` is what Debian calls it.
inline SharedLibrary loadForDownloads(std::initializer_list<const char *> names, const char *package) {
  std::string firstCause;
  for (const char *name : names) {
    try {
      return SharedLibrary(name);
    } catch (const Error &error) {
      if (firstCause.empty())
        firstCause = error.what();
    }
  }
  fail("a download needs the package ", package, " (", firstCause,
       "). Install it, or download the model another way and name its folder");
}

} // namespace mlac::hub
