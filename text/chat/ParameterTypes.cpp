#include "text/chat/ParameterTypes.h"

#include "text/chat/Scanning.h"
#include "text/grammar/FreeFormats.h"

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
    if (each.contains("const"))
      types.add(JsonTypes::only(JsonTypes::typeOf(each["const"])));
    if (member(each, "nullable") == true)
      types.add(JsonTypes::only(Null));
  });
  return types;
}

/// It errs towards yes. Within brackets a dot is itself, and a range that holds white space starts at or below it.
bool mayMatchSpace(std::string_view pattern) {
  for (bool isEscaped = false, inBrackets = false; const char byte : pattern) {
    if (static_cast<uint8_t>(byte) <= ' ')
      return true;
    if (std::exchange(isEscaped, false)) {
      if (std::isalnum(static_cast<uint8_t>(byte)) != 0 && byte != 'd' && byte != 'w')
        return true;
    } else if (byte == '.' && !inBrackets) {
      return true;
    } else {
      isEscaped = byte == '\\';
      inBrackets = byte == '[' || (inBrackets && byte != ']');
    }
  }
  return pattern.find("[^") != std::string_view::npos;
}

/// Finds the paddings of one tool's arguments. It reads a list or a pattern once, however many refer to it.
class PaddingReader {
public:
  void add(const Json &schema, Padding &padding) {
    const Json &format = member(schema, "format");
    const bool isFree = format.is_null() || (format.is_string() && isFreeFormat(format.get<std::string>()));
    const bool hasPattern = schema.contains("pattern") || !isFree;
    const Json &values = member(schema, schema.contains("const") ? "const" : "enum");
    padding.hasPattern |= hasPattern;
    padding.admitsAnyText |= member(schema, "type") == "string" && !hasPattern && values.is_null();
    if (const Json &pattern = member(schema, "pattern"); pattern.is_string() && patterns.insert(&pattern).second)
      sawPatternWithSpace |= mayMatchSpace(pattern.get_ref<const std::string &>());
    if (!values.is_null())
      padding.members.push_back(stringsIn(values));
  }

  bool sawPatternWithSpace = false;

private:
  using Strings = std::shared_ptr<const std::vector<std::string>>;

  Strings stringsIn(const Json &values) {
    Strings &known = lists[&values];
    if (!known) {
      std::vector<std::string> strings;
      for (const Json &value : values)
        if (value.is_string())
          strings.push_back(value);
      known = std::make_shared<const std::vector<std::string>>(std::move(strings));
    }
    return known;
  }

  std::map<const Json *, Strings> lists;
  std::set<const Json *> patterns;
};

} // namespace

/// Of the members that differ only in white space, it is the longest that was written in full.
std::optional<std::string_view> Padding::memberIn(std::string_view value) const {
  const std::string_view core = trimmed(value);
  const auto fit = [&](std::string_view text) { return value.find(text) == value.npos ? 0 : text.size() + 1; };
  std::optional<std::string_view> best;
  for (const auto &list : members)
    for (const std::string &text : *list)
      if (trimmed(text) == core && (!best || fit(text) > fit(*best)))
        best = text;
  return best;
}

std::string_view Padding::strip(std::string_view value) const {
  return admitsAnyText && !hasPattern ? value : trimmed(value);
}

JsonTypes::Type JsonTypes::typeOf(const Json &value) {
  if (value.is_structured())
    return value.is_array() ? Array : Object;
  if (value.is_string() || value.is_number())
    return value.is_string() ? String : Number;
  return value.is_boolean() ? Boolean : Null;
}

ParameterTypes::ParameterTypes(const OrderedJson &tools, const std::set<std::string> &enforced) {
  int budget = 100'000, paddingBudget = budget;
  for (const OrderedJson &description : tools) {
    const Json function = description.at("function");
    const Json &root = member(function, "parameters");
    const std::string name = function.at("name");
    const bool isEnforced = enforced.contains(name);
    Tool &tool = byTool[name];
    PaddingReader paddings;
    const auto read = [&](const Json &schema, Parameter &parameter) {
      parameter.types.add(typesOf(schema, root, budget));
      if (isEnforced)
        forEachAlternative(schema, root, paddingBudget,
                           [&](const Json &each) { paddings.add(each, parameter.padding); });
    };
    std::set<const Json *> seen;
    forEachAlternative(root, root, budget, [&](const Json &each) {
      if (!seen.insert(&each).second)
        return;
      for (const auto &[key, schema] : member(each, "properties").items())
        read(schema, tool.listed[key]);
      for (const Json &schema : member(each, "patternProperties"))
        read(schema, tool.unlisted);
      read(member(each, "additionalProperties"), tool.unlisted);
    });
    tool.hasPatternWithSpace = paddings.sawPatternWithSpace;
  }
}

const ParameterTypes::Parameter *ParameterTypes::find(const std::string &tool, const std::string &key) const {
  const auto found = byTool.find(tool);
  if (found == byTool.end())
    return nullptr;
  const auto listed = found->second.listed.find(key);
  return listed == found->second.listed.end() ? &found->second.unlisted : &listed->second;
}

JsonTypes ParameterTypes::of(const std::string &tool, const std::string &key) const {
  const Parameter *parameter = find(tool, key);
  return parameter && !parameter->types.empty() ? parameter->types : JsonTypes::any();
}

const Padding *ParameterTypes::paddingOf(const std::string &tool, const std::string &key) const {
  const Parameter *parameter = find(tool, key);
  const bool isPadded = parameter && (parameter->padding.hasPattern || !parameter->padding.members.empty());
  return isPadded ? &parameter->padding : nullptr;
}

} // namespace mlac
