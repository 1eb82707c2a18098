// Byte-level BPE as a `tokenizer.json` describes it, with the ids that Hugging Face's `tokenizers` gives.
#pragma once

#include "support/Units.h"
#include "text/tokenizer/EncodingCache.h"
#include "text/tokenizer/MarkerGuard.h"

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace mlac {

/// Never changes once built, so any number of threads may use it at once. Copies share their tables.
class Tokenizer {
public:
  /// The largest real files, with 260,000 tokens, have about 33 MB.
  static constexpr int64_t kMaxFileBytes = 64 * kMiB;

  enum class Specials : uint8_t { Keep, Skip };

  /// Reads the text of a `tokenizer.json`, which `origin` names in errors. Refuses an unsupported feature by name.
  Tokenizer(std::string_view json, const std::string &origin);

  /// Adds neither `prefix` nor `suffix`. An added token in the text becomes its id. Refuses text that is not UTF-8.
  /// Where `guard` does not allow a token, the text is encoded as if the vocabulary lacked it.
  std::vector<int32_t> encode(std::string_view text, const MarkerGuard &guard = {},
                              const EncodingCache::Scope &known = {}) const;
  /// The added tokens among those of `text`, which is valid UTF-8.
  std::vector<int32_t> addedTokensIn(std::string_view text) const;
  /// Always UTF-8: broken bytes become U+FFFD.
  std::string decode(std::span<const int32_t> ids, Specials specials = Specials::Keep) const;

  /// One more than the highest id. A model's vocabulary is often larger.
  int32_t size() const;
  /// What the token adds to a text, which may be part of a character. Empty for any id without a token.
  std::string_view bytesOf(int32_t id) const;
  /// The token as the file writes it, such as "Ġthe". Empty for any id without a token.
  std::string_view spellingOf(int32_t id) const;
  std::optional<int32_t> idOf(std::string_view spelling) const;
  bool isSpecial(int32_t id) const;

  /// What the file's post-processor puts before and after a text, such as Llama 3's BOS.
  std::span<const int32_t> prefix() const;
  std::span<const int32_t> suffix() const;

private:
  struct Parts;
  std::shared_ptr<const Parts> parts;
};

} // namespace mlac
