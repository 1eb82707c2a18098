// Turns the bytes of generated tokens into text that can be sent at once and never has to be taken back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace mlac {

/// All that it releases, put together, is the decoding of all the bytes, cut before the first stop string to be
/// completed. How the bytes are divided into tokens makes no difference. Copies share the stop strings.
class TextStream {
public:
  static constexpr size_t kMaxStops = 256, kMaxStopBytes = 4096;

  /// Refuses stop strings that are not UTF-8 or are past the limits. An empty one never matches.
  explicit TextStream(const std::vector<std::string> &stops = {});

  /// Takes a token's bytes, and releases the whole characters that cannot be the start of a stop string.
  /// Releases nothing once a stop string has matched.
  std::string push(std::string_view bytes);
  /// Takes a token that is no part of the text. If it is a whole stop string, it ends the text as `finish` does.
  std::string pushHidden(std::string_view bytes);
  /// Ends the text and releases what was held back. An unfinished character becomes U+FFFD.
  std::string finish();

  bool stopped() const { return matchedStop.has_value(); }
  /// The index of the stop string that ended the text. Of several that end at one place, it is the longest.
  std::optional<size_t> stop() const { return matchedStop; }

private:
  /// Follows one stop string through the text, as Knuth, Morris and Pratt do.
  struct Matcher {
    explicit Matcher(std::string stop);
    /// How much of `text` has matched after `byte`, where `matched` bytes had before it.
    uint16_t advance(uint16_t matched, char byte) const;

    std::string text;
    /// For each prefix of `text`, the length of the longest shorter prefix that it ends with.
    std::vector<uint16_t> borders;
  };

  std::string release(std::string_view characters);

  std::shared_ptr<const std::vector<Matcher>> matchers;
  std::vector<uint16_t> matched; ///< for each of those
  std::string unfinishedCharacter, held;
  std::optional<size_t> matchedStop;
};

} // namespace mlac
