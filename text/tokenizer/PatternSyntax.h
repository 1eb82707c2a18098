// Tokenizers' patterns are written for Oniguruma. PCRE2 accepts nearly all of them, but reads some differently:
//
//   \s         also matches U+180E            \p{Han}    also matches punctuation that is used with Han
//   \p{L}      may know an older Unicode      [a&&[^b]]  is a list of characters, not an intersection
//   x{1,3}+    is possessive, not repeated    x{,3}      is plain text
//
// So a pattern is parsed and written again, and whatever is not known to carry over is refused.
#pragma once

#include <string>
#include <string_view>

namespace mlac {

/// DeepSeek V2's class of letters, the longest real pattern, has about 600 bytes.
constexpr size_t kMaxPatternBytes = 16384;
constexpr int kMaxPatternDepth = 32;

/// The PCRE2 pattern that matches what Oniguruma's `expression` does.
std::string translateRegex(std::string_view expression);

/// The PCRE2 pattern that matches `text` itself.
std::string quoteLiteral(std::string_view text);

} // namespace mlac
