#pragma once

#include <list>
#include <string>
#include <string_view>

namespace mlac::serve {

/// Bytes in blocks. A long answer can grow, be put together and be sent without ever being in memory twice.
class Rope {
public:
  Rope() = default;
  Rope(std::string bytes);

  size_t size() const { return length; }
  bool empty() const { return length == 0; }

  Rope &operator<<(std::string_view bytes);
  /// Leaves `other` empty.
  void splice(Rope &other);
  void splice(Rope &&other) { splice(other); }
  /// Removes some bytes from the start: none only if there are none.
  std::string takeBlock();

private:
  std::list<std::string> blocks;
  size_t length = 0;
};

} // namespace mlac::serve
