#include "text/chat/TypeScriptTools.h"

#include "support/Error.h"
#include "text/tokenizer/OrderedJson.h"

#include <set>

namespace mlac {
namespace {

/// As Python prints a scalar.
std::string printed(const Json &value) {
  if (value.is_null() || value.is_boolean())
    return value.is_null() ? "None" : value == true ? "True" : "False";
  return value.is_string() ? value.get<std::string>() : spacedJson(toOrdered(value));
}

template <class Write> std::string joined(const Json &items, std::string_view separator, const Write &write) {
  std::string text;
  for (std::string_view before; const Json &item : items)
    text.append(std::exchange(before, separator)).append(write(item));
  return text;
}

/// Whole lines.
std::string comment(std::string_view text, const std::string &indent) {
  std::string lines;
  for (size_t start = 0; !text.empty() && start <= text.size();) {
    const std::string_view line = text.substr(start, text.find('\n', start) - start);
    lines.append(line.empty() ? "" : indent + "// ").append(line) += '\n';
    start += line.size() + 1;
  }
  return lines;
}

/// A schema's description and limits.
std::string commentOn(const Json &schema, const std::string &indent) {
  static const std::map<Json, std::vector<std::string>> limitsOf = {{"string", {"maxLength", "minLength", "pattern"}},
                                                                    {"number", {"maximum", "minimum"}},
                                                                    {"integer", {"maximum", "minimum"}},
                                                                    {"array", {"maxItems", "minItems"}}};
  if (!schema.is_object())
    return {};
  std::string limits;
  const bool isPlain = !schema.contains("$ref") && !schema.contains("anyOf") && !schema.contains("enum");
  if (const auto keys = limitsOf.find(schema.value("type", Json())); isPlain && keys != limitsOf.end())
    for (const std::string &key : keys->second)
      if (schema.contains(key))
        limits += concat(limits.empty() ? "" : ", ", key, ": ", printed(schema[key]));
  return comment(schema.value("description", ""), indent) + (limits.empty() ? "" : indent + "// " + limits + "\n");
}

/// Writes one function. It throws at whatever it has no words for.
class Declaration {
public:
  explicit Declaration(const Json &function)
      : function(function), root(function.contains("parameters") ? function["parameters"] : Json::object()) {}

  std::string write() {
    std::string parameters = objectType(root, ""), text;
    if (refersToRoot) {
      text = "interface parameters " + braced(fieldsOf(root, "  ", std::nullopt), "") + "\n";
      parameters = "parameters";
    }
    if (root.contains("$defs"))
      for (const auto &[name, schema] : root["$defs"].items())
        text += comment(schema.value("description", ""), "") + "interface " + name + " " + typeOf(schema, "") + "\n";
    return concat(text, comment(function.value("description", ""), ""), "type ", printed(function.at("name")),
                  " = (_: ", parameters, ") => any;\n");
  }

private:
  std::string typeOf(const Json &schema, const std::string &indent) {
    static const std::map<std::string, std::string> inUnions = {
        {"string", "string"}, {"number", "number"}, {"integer", "number"},  {"boolean", "boolean"},
        {"null", "null"},     {"object", "{}"},     {"array", "Array<any>"}};
    if (schema.is_boolean() || schema.empty())
      return schema == false ? "null" : "any";
    if (schema.contains("$ref"))
      return nameOfReference(schema["$ref"]);
    if (schema.contains("anyOf"))
      return joined(schema["anyOf"], " | ", [&](const Json &each) { return typeOf(each, indent); });
    if (schema.contains("enum"))
      return joined(schema["enum"], " | ",
                    [](const Json &each) { return each.is_string() ? '"' + printed(each) + '"' : printed(each); });
    const Json &type = schema.at("type");
    if (type == "object")
      return objectType(schema, indent);
    if (type != "array") // to iterate over a single string visits that string
      return joined(type, " | ", [](const Json &each) { return inUnions.at(each); });
    if (!schema.contains("items") || schema["items"] == false)
      return "Array<any>";
    const std::string inner = indent + "  ", remarks = commentOn(schema["items"], inner);
    return remarks.empty() ? "Array<" + typeOf(schema["items"], indent) + ">"
                           : concat("Array<\n", remarks, inner, typeOf(schema["items"], inner), '\n', indent, '>');
  }

  std::string nameOfReference(const std::string &reference) {
    constexpr std::string_view kDefinitions = "#/$defs/";
    refersToRoot |= reference == "#";
    if (reference == "#")
      return "parameters";
    std::string name = reference.substr(reference.rfind('/') + 1);
    if (!reference.starts_with(kDefinitions) || !root.at("$defs").contains(name))
      fail("the reference leads nowhere");
    return name;
  }

  /// The required properties, the others, or both.
  Json fieldsOf(const Json &schema, const std::string &indent, std::optional<bool> onlyRequired) {
    const auto required = schema.value("required", std::set<std::string>());
    Json fields = Json::array();
    if (schema.contains("properties"))
      for (const auto &[name, property] : schema["properties"].items())
        if (const bool isRequired = required.contains(name); isRequired == onlyRequired.value_or(isRequired))
          fields.push_back(concat(commentOn(property, indent), defaultOf(property, indent), indent, name,
                                  isRequired ? ": " : "?: ", typeOf(property, indent)));
    return fields;
  }

  std::string objectType(const Json &schema, const std::string &indent) {
    const std::string inner = indent + "  ";
    Json fields = fieldsOf(schema, inner, true);
    for (Json &field : fieldsOf(schema, inner, false))
      fields.push_back(std::move(field));
    if (const auto others = schema.find("additionalProperties"); others != schema.end() && !others->is_null())
      fields.push_back(inner + "[k: string]: " + (*others == false ? "never" : typeOf(*others, inner)));
    return braced(fields, indent);
  }

  static std::string braced(const Json &fields, const std::string &indent) {
    return fields.empty() ? "{}" : concat("{\n", joined(fields, ",\n", printed), '\n', indent, '}');
  }

  static std::string defaultOf(const Json &schema, const std::string &indent) {
    if (!schema.contains("default") || schema["default"].is_null())
      return {};
    const Json &value = schema["default"];
    return concat(indent, "// Default: ", value.is_boolean() ? printed(value) : spacedJson(toOrdered(value)), '\n');
  }

  const Json &function;
  const Json root;
  bool refersToRoot = false;
};

} // namespace

std::optional<std::string> toolsAsTypeScript(const Json &tools) {
  try {
    const auto declare = [](const Json &tool) { return Declaration(tool.at("function")).write(); };
    return "# Tools\n\n## functions\nnamespace functions {\n" + joined(tools, "", declare) + "}\n";
  } catch (const std::exception &) {
    return std::nullopt;
  }
}

} // namespace mlac
