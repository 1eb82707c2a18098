#include "text/chat/ParameterTypes.h"

namespace mlac {
namespace {

const Json &member(const Json &object, const char *key) {
  static const Json none;
  return object.contains(key) ? object[key] : none;
}

/// Calls `visit` with a schema, and with those that it refers to or combines. References may loop, so it soon stops.
/// Each further schema also takes one from `budget`, which all the tools share.
template <class Visit> void forEachAlternative(const Json &schema, const Json &root, int &budget, const Visit &visit) {
  constexpr size_t kMaxAlternatives = 64, kMaxReferenceBytes = 256;
  std::vector<const Json *> found = {&schema};
  for (size_t i = 0; i < found.size(); ++i) {
    const Json &each = *found[i];
    visit(each);
    const auto add = [&](const Json &more) {
      const bool hasRoom = found.size() < kMaxAlternatives && budget > 0;
      if (hasRoom) {
        found.push_back(&more);
        --budget;
      }
      return hasRoom;
    };
    for (const char *key : {"anyOf", "oneOf", "allOf"})
      for (const Json &alternative : member(each, key))
        if (!add(alternative))
          break;
    if (const Json &reference = member(each, "$ref"); reference.is_string()) {
      try {
        add(root.at(Json::json_pointer(reference.get_ref<const std::string &>().substr(1, kMaxReferenceBytes))));
      } catch (const std::exception &) {
        continue; // it leads nowhere, and so says nothing
      }
    }
  }
}

JsonTypes typesOf(const Json &schema, const Json &root, int &budget) {
  using enum JsonTypes::Type;
  static const std::map<Json, JsonTypes::Type> named = {{"string", String},   {"integer", Number}, {"number", Number},
                                                        {"boolean", Boolean}, {"null", Null},      {"array", Array},
                                                        {"object", Object}};
  constexpr ptrdiff_t kMaxValues = 16; // of a list that many parameters may share
  JsonTypes types;
  forEachAlternative(schema, root, budget, [&](const Json &each) {
    const Json &names = member(each, "type"), &values = member(each, "enum");
    // To iterate over a single string visits that string.
    for (ptrdiff_t seen = 0; const Json &value : names.is_null() ? values : names) {
      if (names.is_null())
        types.add(JsonTypes::only(JsonTypes::typeOf(value)));
      else if (const auto found = named.find(value); found != named.end())
        types.add(JsonTypes::only(found->second));
      if (++seen == kMaxValues)
        break;
    }
    for (const char *key : {"enum", "const", "pattern", "format"})
      types.isPadded |= each.contains(key);
    if (each.contains("const"))
      types.add(JsonTypes::only(JsonTypes::typeOf(each["const"])));
    if (member(each, "nullable") == true)
      types.add(JsonTypes::only(Null));
  });
  return types;
}

} // namespace

JsonTypes::Type JsonTypes::typeOf(const Json &value) {
  if (value.is_structured())
    return value.is_array() ? Array : Object;
  if (value.is_string() || value.is_number())
    return value.is_string() ? String : Number;
  return value.is_boolean() ? Boolean : Null;
}

ParameterTypes::ParameterTypes(const OrderedJson &tools, bool areEnforced) {
  int budget = 100'000;
  for (const OrderedJson &tool : tools) {
    const Json function = tool.at("function");
    const Json &root = member(function, "parameters");
    std::map<std::string, JsonTypes> &byKey = byTool[function.at("name")];
    forEachAlternative(root, root, budget, [&](const Json &each) {
      for (const auto &[key, schema] : member(each, "properties").items())
        if (!byKey.contains(key))
          (byKey[key] = typesOf(schema, root, budget)).isPadded &= areEnforced;
    });
  }
}

JsonTypes ParameterTypes::of(const std::string &tool, const std::string &key) const {
  if (const auto byKey = byTool.find(tool); byKey != byTool.end())
    if (const auto types = byKey->second.find(key); types != byKey->second.end() && !types->second.empty())
      return types->second;
  return JsonTypes::any();
}

} // namespace mlac
