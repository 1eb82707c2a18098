#include "text/grammar/SchemaMerge.h"

#include "support/Error.h"

#include <map>
#include <set>

namespace mlac {
namespace {

enum class Form : uint8_t { Any, Number, Count, String, Names, List, Map };

struct Keyword {
  Form form;
  std::string_view type = {};
};

const std::map<std::string_view, Keyword> kKeywords = {{"$ref", {Form::String}},
                                                       {"allOf", {Form::List}},
                                                       {"anyOf", {Form::List}},
                                                       {"oneOf", {Form::List}},
                                                       {"enum", {Form::List}},
                                                       {"type", {Form::Names}},
                                                       {"minimum", {Form::Number, "number"}},
                                                       {"maximum", {Form::Number, "number"}},
                                                       {"exclusiveMinimum", {Form::Number, "number"}},
                                                       {"exclusiveMaximum", {Form::Number, "number"}},
                                                       {"multipleOf", {Form::Number, "number"}},
                                                       {"minLength", {Form::Count, "string"}},
                                                       {"maxLength", {Form::Count, "string"}},
                                                       {"pattern", {Form::String, "string"}},
                                                       {"format", {Form::String, "string"}},
                                                       {"items", {Form::Any, "array"}},
                                                       {"prefixItems", {Form::List, "array"}},
                                                       {"unevaluatedItems", {Form::Any, "array"}},
                                                       {"minItems", {Form::Count, "array"}},
                                                       {"maxItems", {Form::Count, "array"}},
                                                       {"properties", {Form::Map, "object"}},
                                                       {"patternProperties", {Form::Map, "object"}},
                                                       {"additionalProperties", {Form::Any, "object"}},
                                                       {"unevaluatedProperties", {Form::Any, "object"}},
                                                       {"propertyNames", {Form::Any, "object"}},
                                                       {"required", {Form::Names, "object"}},
                                                       {"minProperties", {Form::Count, "object"}},
                                                       {"maxProperties", {Form::Count, "object"}}};

/// The rest of JSON Schema's assertions. It has validators pass over any other keyword.
const std::set<std::string_view> kNeverEnforced = {
    "$dynamicRef", "$recursiveRef", "contains", "dependencies", "dependentRequired", "dependentSchemas", "else", "if",
    "maxContains", "minContains",   "not",      "then",         "uniqueItems"};

const std::set<std::string_view> kTypes = {"array", "boolean", "integer", "null", "number", "object", "string"};

bool isWhole(const OrderedJson &value) {
  return value.is_number() && value.get<double>() == std::floor(value.get<double>());
}

void checkForm(const std::string &keyword, const OrderedJson &value, Form form, const std::string &place) {
  const auto expect = [&](bool holds, const char *what) {
    if (!holds)
      fail("the schema's \"", keyword, "\" at ", place, " must be ", what);
  };
  switch (form) {
  case Form::Any:
    return;
  case Form::Number:
    return expect(value.is_number(), "a number");
  case Form::Count:
    return expect(isWhole(value) && value >= 0, "a whole number that is not negative");
  case Form::String:
    return expect(value.is_string(), "a string");
  case Form::Names:
    return expect(value.is_array() && std::ranges::all_of(value, &OrderedJson::is_string), "a list of strings");
  case Form::List:
    return expect(value.is_array() && !value.empty(), "a list that is not empty");
  case Form::Map:
    return expect(value.is_object(), "an object");
  }
}

/// Tuples were lists in `items`, and an exclusive bound was a flag beside the bound.
OrderedJson inTodaysDraft(OrderedJson schema) {
  if (schema.contains("type") && schema["type"].is_string())
    schema["type"] = OrderedJson::array({schema["type"]});
  if (schema.contains("items") && schema["items"].is_array()) {
    OrderedJson tuple = std::move(schema["items"]);
    schema["prefixItems"] = std::move(tuple);
    schema["items"] = schema.value("additionalItems", OrderedJson(false));
  }
  for (const auto &[flag, bound] : {std::pair("exclusiveMinimum", "minimum"), std::pair("exclusiveMaximum", "maximum")})
    if (schema.contains(flag) && schema[flag] == true && schema.contains(bound))
      schema[flag] = schema[bound];
    else if (schema.contains(flag) && schema[flag] == false)
      schema.erase(flag);
  return schema;
}

OrderedJson commonTypes(const OrderedJson &first, const OrderedJson &second) {
  const auto admits = [](const OrderedJson &types, std::string_view type) {
    return isListed(types, type) || (type == "integer" && isListed(types, "number"));
  };
  OrderedJson common = OrderedJson::array();
  for (const std::string_view type : kTypes)
    if (admits(first, type) && admits(second, type))
      common.push_back(type);
  return common;
}

/// `additionalProperties` and `items` cover what the keywords beside them leave, which a merge must not widen.
void checkRemainders(const OrderedJson &own, const OrderedJson &other, const std::string &place) {
  const auto limitsRest = [&](const char *keyword) { return own.value(keyword, OrderedJson(true)) != true; };
  const OrderedJson ownNames = own.value("properties", OrderedJson::object());
  const OrderedJson otherNames = other.value("properties", OrderedJson::object());
  bool addsNames = other.contains("patternProperties");
  for (const auto &[name, schema] : otherNames.items())
    addsNames |= !ownNames.contains(name);
  for (const char *keyword : {"additionalProperties", "unevaluatedProperties"})
    if (limitsRest(keyword) &&
        (addsNames || (other.contains("additionalProperties") && !own.contains("additionalProperties"))))
      refuseKeyword(keyword, place, "a schema that it is combined with has further properties");
  for (const char *keyword : {"items", "unevaluatedItems"})
    if (limitsRest(keyword) && ((other.contains("prefixItems") && !own.contains("prefixItems")) ||
                                (other.contains("items") && !own.contains("items"))))
      refuseKeyword(keyword, place, "a schema that it is combined with has further items");
}

OrderedJson both(const OrderedJson &first, const OrderedJson &second) {
  return {{"allOf", OrderedJson::array({first, second})}};
}

} // namespace

void refuseKeyword(std::string_view keyword, std::string_view place, std::string_view reason) {
  fail("the schema's \"", keyword, "\" at ", place, " cannot be enforced: ", reason);
}

bool isListed(const OrderedJson &list, const OrderedJson &value) {
  return std::find(list.begin(), list.end(), value) != list.end();
}

std::optional<std::string_view> typeLimitedBy(std::string_view keyword) {
  const std::string_view type = kKeywords.at(keyword).type;
  return type.empty() ? std::nullopt : std::optional(type);
}

bool admitsTypeOf(const OrderedJson &assertions, const OrderedJson &value) {
  return !assertions.contains("type") || isListed(assertions["type"], value.type_name()) ||
         (isWhole(value) && isListed(assertions["type"], "integer"));
}

OrderedJson assertionsOf(const OrderedJson &schema, const std::string &place) {
  OrderedJson assertions = OrderedJson::object();
  if (schema == false)
    assertions["type"] = OrderedJson::array();
  if (schema.is_boolean())
    return assertions;
  if (!schema.is_object())
    fail("the schema at ", place, " must be an object or a boolean");
  const OrderedJson modern = inTodaysDraft(schema);
  for (const auto &[keyword, value] : modern.items()) {
    if (kNeverEnforced.contains(keyword) && (keyword != "uniqueItems" || value != false))
      refuseKeyword(keyword, place, "it is not supported");
    if (keyword == "$id" && place != "#" && schema.dump().find("\"$ref\"") != std::string::npos)
      refuseKeyword(keyword, place, "references must be relative to the whole schema");
    if (const auto known = kKeywords.find(keyword); known != kKeywords.end()) {
      checkForm(keyword, value, known->second.form, place);
      const bool isCount = known->second.form == Form::Count;
      assertions[keyword] = isCount ? OrderedJson(static_cast<int>(std::min(value.get<double>(), 0x1p31 - 1))) : value;
    }
  }
  for (const OrderedJson &type : assertions.value("type", OrderedJson::array()))
    if (!kTypes.contains(type.get_ref<const std::string &>()))
      fail("the schema's \"type\" at ", place, " is ", excerpt(type), ", which JSON does not have");
  if (schema.contains("const"))
    return mergeAssertions(std::move(assertions), {{"enum", OrderedJson::array({schema["const"]})}}, place);
  return assertions;
}

OrderedJson mergeAssertions(OrderedJson first, const OrderedJson &second, const std::string &place) {
  checkRemainders(first, second, place);
  checkRemainders(second, first, place);
  for (const auto &[keyword, value] : second.items()) {
    const bool isNew = !first.contains(keyword);
    OrderedJson &own = first[keyword];
    if (isNew || own == value) {
      own = value;
    } else if (keyword == "type") {
      own = commonTypes(own, value);
    } else if (keyword == "enum") {
      std::erase_if(own.get_ref<OrderedJson::array_t &>(), [&](const auto &each) { return !isListed(value, each); });
    } else if (keyword == "required" || keyword == "allOf") {
      own.insert(own.end(), value.begin(), value.end());
    } else if (keyword.starts_with("min") || keyword == "exclusiveMinimum") {
      own = std::max(own, value);
    } else if (keyword.starts_with("max") || keyword == "exclusiveMaximum") {
      own = std::min(own, value);
    } else if (keyword == "properties") {
      for (const auto &[name, schema] : value.items()) {
        OrderedJson merged = own.contains(name) ? both(own[name], schema) : schema;
        own[name] = std::move(merged);
      }
    } else if (kKeywords.at(keyword).form == Form::Any) {
      own = both(own, value);
    } else {
      refuseKeyword(keyword, place, "a schema that it is combined with has another");
    }
  }
  return first;
}

} // namespace mlac
