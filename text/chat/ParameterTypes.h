#pragma once

#include "text/tokenizer/OrderedJson.h"

#include <bitset>
#include <map>
#include <memory>
#include <optional>
#include <set>

namespace mlac {

/// Some of JSON's types.
class JsonTypes {
public:
  enum Type : uint8_t { String, Number, Boolean, Null, Array, Object, Count };

  static JsonTypes any() { return JsonTypes(~Bits()); }
  static JsonTypes only(Type type) { return JsonTypes(Bits().set(type)); }
  static Type typeOf(const Json &value);
  JsonTypes() = default;

  bool has(Type type) const { return bits[type]; }
  bool empty() const { return bits.none(); }
  JsonTypes without(Type type) const { return JsonTypes(Bits(bits).reset(type)); }
  void add(JsonTypes more) { bits |= more.bits; }

private:
  using Bits = std::bitset<Count>;
  explicit JsonTypes(Bits bits) : bits(bits) {}

  Bits bits;
};

/// XGrammar lets a model put white space around an unquoted string that is not free text. This takes it off again.
struct Padding {
  /// The string of an `enum` or a `const` that `value` stands for.
  std::optional<std::string_view> memberIn(std::string_view value) const;
  /// For a value that is no member.
  std::string_view strip(std::string_view value) const;

  std::vector<std::shared_ptr<const std::vector<std::string>>> members; ///< lists, which many arguments may share
  bool hasPattern = false;                                              ///< or a format that is checked
  bool admitsAnyText = false;
};

/// What the tools' schemas allow for each argument. It decides whether an unquoted 10001 is a number or a string.
class ParameterTypes {
public:
  /// `tools` is null, or a list of {"function": {"name": ..., "parameters": ...}}. A grammar keeps the `enforced` ones
  /// to their schemas.
  explicit ParameterTypes(const OrderedJson &tools, const std::set<std::string> &enforced = {});

  /// Any type, where the schema does not say.
  JsonTypes of(const std::string &tool, const std::string &key) const;
  /// Null where all of a value's white space is its own.
  const Padding *paddingOf(const std::string &tool, const std::string &key) const;
  /// Whether an enforced tool has an argument whose own white space could not be told from padding.
  bool hasPatternWithSpace(const std::string &tool) const { return byTool.at(tool).hasPatternWithSpace; }

private:
  struct Parameter {
    JsonTypes types;
    Padding padding;
  };
  struct Tool {
    std::map<std::string, Parameter> listed;
    Parameter unlisted;
    bool hasPatternWithSpace = false;
  };

  const Parameter *find(const std::string &tool, const std::string &key) const;

  std::map<std::string, Tool> byTool;
};

} // namespace mlac
