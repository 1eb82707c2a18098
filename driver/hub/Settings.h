// The environment variables of huggingface_hub, with the same meanings.
#pragma once

#include "support/File.h"

#include <chrono>
#include <string>

namespace mlac::hub {

using Seconds = std::chrono::duration<double>;

Path cacheFolder();
bool isOffline();

struct Connection {
  static Connection fromEnvironment();

  std::string endpoint; // with no slash at its end
  std::string token;    // empty where the user has none
  /// How long the server may be silent.
  Seconds queryTimeout, downloadTimeout;
};

} // namespace mlac::hub
