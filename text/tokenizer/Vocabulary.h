#pragma once

#include "text/tokenizer/Setting.h"

#include <optional>
#include <string_view>
#include <unordered_map>

namespace mlac {

/// How a byte-level vocabulary writes `bytes`: one printable character for each, such as "Ġ" for a space.
std::string spellBytes(std::string_view bytes);

/// The tokens of the BPE model and the added ones, by id and by spelling.
class Vocabulary {
public:
  /// Four times the largest real vocabulary.
  static constexpr int32_t kMaxTokens = 1 << 20;

  struct Token {
    std::string_view spelling;
    std::string bytes;
    bool special = false;
  };

  explicit Vocabulary(const Setting &vocab);
  // The tokens' spellings point into the maps.
  Vocabulary(const Vocabulary &) = delete;
  Vocabulary &operator=(const Vocabulary &) = delete;
  ~Vocabulary() = default;

  /// Gives `content` the id that it has already, or else the next after the model's and those added before.
  /// `tokenizers` does the same, whatever id the file states. A new token decodes to `text`.
  int32_t add(const std::string &content, std::string_view text, bool special);

  int32_t size() const { return static_cast<int32_t>(tokens.size()); }
  /// An empty token where the id has none.
  const Token &operator[](int32_t id) const { return id >= 0 && id < size() ? tokens[id] : none; }
  std::optional<int32_t> find(const std::string &spelling) const;
  std::optional<int32_t> findInModel(const std::string &spelling) const;

private:
  Token &define(int32_t id);

  std::unordered_map<std::string, int32_t> modelIds, addedIds;
  std::vector<Token> tokens;
  Token none;
  int32_t nextId = 0;
};

} // namespace mlac
