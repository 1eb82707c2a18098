#pragma once

#include "text/tokenizer/OrderedJson.h"

#include <bitset>
#include <map>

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

  bool isPadded = false; ///< white space around a string is no part of it

private:
  using Bits = std::bitset<Count>;
  explicit JsonTypes(Bits bits) : bits(bits) {}

  Bits bits;
};

/// What the tools' schemas allow for each argument. It decides whether an unquoted 10001 is a number or a string.
class ParameterTypes {
public:
  /// `tools` is null, or a list of {"function": {"name": ..., "parameters": ...}}. Where the schemas `areEnforced`,
  /// XGrammar lets a model put white space around a string that is not free text, such as one of an `enum`.
  explicit ParameterTypes(const OrderedJson &tools, bool areEnforced = false);

  /// Any type, where the schema does not say.
  JsonTypes of(const std::string &tool, const std::string &key) const;

private:
  std::map<std::string, std::map<std::string, JsonTypes>> byTool;
};

} // namespace mlac
