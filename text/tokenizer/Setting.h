#pragma once

#include "support/Error.h"

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <string>
#include <vector>

namespace mlac {

/// A value in a `tokenizer.json` with the path that leads to it, so that a refusal can name it.
/// A missing value is the same as null.
class Setting {
public:
  explicit Setting(const nlohmann::json &value, std::string path = "") : value(&value), path(std::move(path)) {}

  Setting operator[](const std::string &key) const;
  Setting operator[](size_t index) const;
  bool isSet() const;

  const std::string &text() const;
  bool flag(bool byDefault = false) const;
  /// From 0 to `limit` - 1.
  int32_t index(int32_t limit) const;
  std::vector<Setting> list(size_t limit) const;
  /// For the vocabulary and the merges, which are too large to give each entry a path.
  const nlohmann::json &json() const { return *value; }

  /// The steps of a stage, such as the normalizer: none for null, and those under `key` for a Sequence, however nested.
  std::vector<Setting> steps(const std::string &key) const;
  const std::string &type() const { return (*this)["type"].text(); }

  /// "model.vocab is 3, but must be an object".
  [[noreturn]] void mustBe(const std::string &expectation) const;
  /// "model.type is "Unigram", which is not supported (mlac has BPE)".
  [[noreturn]] void unsupported(const std::string &supported) const;
  const std::string &name() const { return path; }

private:
  const nlohmann::json *value;
  std::string path;
};

} // namespace mlac
