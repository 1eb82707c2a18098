#pragma once

#include "support/Error.h"
#include "support/Json.h"

#include <optional>
#include <string>
#include <vector>

namespace mlac {

/// A JSON object of settings, whose every complaint names the file and the key.
/// A key that is null counts as left out, and takes the fallback where there is one.
class Config {
public:
  /// The largest dimension of a tensor. The IR allows four times that, so that passes can join matrices.
  static constexpr int64_t kMaxSize = 1 << 20;

  static Config read(const Path &path);
  /// `origin` names the text in errors.
  static Config parse(std::string_view text, const std::string &origin);

  bool has(const std::string &key) const { return values.contains(key) && !values.at(key).is_null(); }
  /// Whether the key is written at all, even as null.
  bool mentions(const std::string &key) const { return values.contains(key); }
  bool is(const std::string &key, const Json &value) const { return mentions(key) && values.at(key) == value; }
  /// `key`, unless only its other spelling is there.
  const char *firstPresent(const char *key, const char *other) const { return has(key) || !has(other) ? key : other; }
  std::vector<std::string> keys() const;
  bool holdsSection(const std::string &key) const { return has(key) && values.at(key).is_object(); }
  bool holdsText(const std::string &key) const { return has(key) && values.at(key).is_string(); }
  std::optional<Config> section(const std::string &key) const;
  /// A list of objects.
  std::vector<Config> sectionList(const std::string &key) const;
  /// The objects that this one holds.
  std::vector<Config> sections() const;
  /// The same settings, with those of `defaults` where they are left out.
  Config withDefaults(const Json &defaults) const;
  Config inheriting(const Config &outer) const { return withDefaults(outer.values); }
  Config without(const std::string &key) const;

  int64_t integer(const std::string &key, int64_t least, int64_t most, std::optional<int64_t> fallback = {}) const;
  int64_t size(const std::string &key, std::optional<int64_t> fallback = {}) const {
    return integer(key, 1, kMaxSize, fallback);
  }
  /// A size that null or 0 switches off. Leaving it out is an error, as transformers would assume a large model's.
  int64_t sizeOrNone(const std::string &key, int64_t most = kMaxSize) const {
    return integer(key, 0, most, mentions(key) ? std::optional(0) : std::nullopt);
  }
  /// A number that float32 can hold, and that is not negative.
  double number(const std::string &key, std::optional<double> fallback = {}) const;
  double positive(const std::string &key, std::optional<double> fallback = {}) const;
  std::vector<double> positives(const std::string &key, int64_t count) const;
  /// A list of at least `count` sizes or zeros.
  std::vector<int64_t> counts(const std::string &key, int64_t count, int64_t most) const;
  bool flag(const std::string &key, bool fallback) const;
  std::string text(const std::string &key, const std::optional<std::string> &fallback = {}) const;
  std::vector<std::string> texts(const std::string &key) const;
  /// One token id or a list of them.
  std::vector<int> tokenIds(const std::string &key) const;

  /// Refuses the key's value: `FILE: "KEY" is VALUE, but WHY`.
  template <class... Parts> [[noreturn]] void reject(const std::string &key, const Parts &...why) const {
    fail(origin, ": \"", prefix, key, "\" is ", mentions(key) ? excerpt(values.at(key)) : "missing", ", but ", why...);
  }

private:
  Config(Json values, std::string origin, std::string prefix)
      : values(std::move(values)), origin(std::move(origin)), prefix(std::move(prefix)) {}
  Json listAt(const std::string &key) const;

  Json values;
  std::string origin, prefix;
};

} // namespace mlac
