// A fuzz target is a reader, some inputs to start from, and what must hold of whatever it accepts. libFuzzer runs it
// under the sanitizers (scripts/fuzz), and the unit tests run it on seeded mutations.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace mlac::fuzz {

struct Target {
  std::string name;
  /// Each is accepted.
  std::vector<std::string> seeds;
  /// Refuses an input by throwing an `Error`. Any other exception is a finding.
  void (*exercise)(std::string_view input);
};

inline void require(bool holds, const char *property) {
  if (!holds)
    throw std::logic_error(std::string("this does not hold: ") + property);
}

Target answerTarget();
Target configTarget();
Target indexTarget();
Target manifestTarget();
Target patternTarget();
Target planTarget();
Target safetensorsTarget();
Target streamTarget();
Target templateTarget();
Target textTarget();
Target tokenizerTarget();

inline std::vector<Target> allTargets() {
  return {
      answerTarget(),      configTarget(), indexTarget(),    manifestTarget(), patternTarget(),   planTarget(),
      safetensorsTarget(), streamTarget(), templateTarget(), textTarget(),     tokenizerTarget(),
  };
}

} // namespace mlac::fuzz
