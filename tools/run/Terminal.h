// The standard streams, as a conversation uses them.
#pragma once

#include "support/Units.h"

#include <optional>
#include <string>

namespace mlac {

/// Of a prompt, a message or a text to score.
constexpr int64_t kMaxTextBytes = 256 * kMiB;

/// Writes to standard output at once, and refuses to go on if nobody reads it.
void print(std::string_view text);
void warn(std::string_view message);

/// The next line of standard input without its ending, or nothing after the last.
std::optional<std::string> readLine();

/// While one exists, the first Ctrl-C is only noted. A second ends the program as usual.
class Interruption {
public:
  Interruption();
  Interruption(const Interruption &) = delete;
  Interruption &operator=(const Interruption &) = delete;
  ~Interruption();

  static bool happened();
};

} // namespace mlac
