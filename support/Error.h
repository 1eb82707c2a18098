#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace mlac {

/// Input that mlac refuses. The tools print the message and exit with status 1.
class Error : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

template <class... Parts> std::string concat(const Parts &...parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

// Qualified, since a JSON value among the parts would bring in nlohmann's own `concat`.
template <class... Parts> [[noreturn]] void fail(const Parts &...parts) { throw Error(mlac::concat(parts...)); }

} // namespace mlac
