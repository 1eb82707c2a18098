#include "text/grammar/Schema.h"

#include "support/Error.h"
#include "text/grammar/Complaints.h"
#include "text/grammar/FreeFormats.h"
#include "text/grammar/Regex.h"
#include "text/grammar/SchemaMerge.h"

#include <xgrammar/grammar.h>

#include <map>
#include <set>

namespace mlac {
namespace {

/// Each reference that is merged with its siblings counts as a level, so this also ends a cycle of those.
constexpr int kMaxDepth = 100;

const std::string kDate =
    R"([12]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))"
    R"(|([12]\d(0[48]|[2468][048]|[13579][26])|2000)-02-29)";
const std::string kTime = R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
const std::string kOctet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
/// XGrammar's own patterns for these admit such values as 31 February.
const std::map<std::string_view, std::string> kFormatPatterns = {{"date", kDate},
                                                                 {"time", kTime},
                                                                 {"date-time", "(" + kDate + ")T" + kTime},
                                                                 {"ipv4", "(" + kOctet + "\\.){3}" + kOctet}};
const std::set<std::string_view> kBuiltInFormats = {
    "duration", "email",         "hostname",     "ipv6", "json-pointer", "relative-json-pointer",
    "uri",      "uri-reference", "uri-template", "uuid"};

/// Where a schema stands.
struct Place {
  std::string pointer = "#";
  int depth = 0;
  int nesting = 0; ///< of the value, in objects and arrays

  Place at(std::string_view step) const {
    if (depth == kMaxDepth)
      fail("the schema is nested deeper than ", kMaxDepth, " levels, or a \"$ref\" leads to itself");
    return {step.empty() ? pointer : concat(pointer, "/", step), depth + 1, nesting};
  }
  Place inside(std::string_view step) const { return {at(step).pointer, depth + 1, nesting + 1}; }
};

OrderedJson take(OrderedJson &object, const char *keyword) {
  OrderedJson value = std::move(object[keyword]);
  object.erase(keyword);
  return value;
}

std::string withoutPercents(std::string_view uri) {
  std::string text;
  for (size_t at = 0; at < uri.size(); ++at) {
    const bool isEscape = uri[at] == '%' && at + 2 < uri.size() && std::isxdigit(uri[at + 1] & 0xff) != 0 &&
                          std::isxdigit(uri[at + 2] & 0xff) != 0;
    text += isEscape ? static_cast<char>(std::stoi(std::string(uri.substr(at + 1, 2)), nullptr, 16)) : uri[at];
    at += isEscape ? 2 : 0;
  }
  return text;
}

/// Whether XGrammar reads all of the value's numbers exactly.
bool hasExactNumbers(const OrderedJson &value) {
  if (value.is_structured())
    return std::ranges::all_of(value, hasExactNumbers);
  return !value.is_number() || std::abs(value.get<double>()) < 0x1p63;
}

/// XGrammar has its own reasons to ignore or refuse a keyword of a string or a number.
OrderedJson triedOut(OrderedJson schema, std::string_view keyword, const Place &place) {
  refuseComplaints(concat("the schema's \"", keyword, "\" at ", place.pointer, " cannot be enforced"),
                   [&] { xgrammar::Grammar::FromJSONSchema(schema.dump()); });
  return schema;
}

class Rewriter {
public:
  Rewriter(const OrderedJson &root, TopStrings strings) : root(root), strings(strings) {}

  OrderedJson run() {
    // Formats other than JSON need to see the object itself.
    OrderedJson schema = need(rewriteFlat(flatten(root, {}), {}), {});
    if (!definitions.empty())
      schema["$defs"] = objectOf(std::move(definitions));
    return schema;
  }

private:
  /// Nothing, if no value meets the schema.
  using Rewritten = std::optional<OrderedJson>;

  static OrderedJson need(Rewritten schema, const Place &place) {
    if (!schema)
      fail("no value meets the schema at ", place.pointer);
    return std::move(*schema);
  }

  const OrderedJson &resolve(const std::string &reference, const Place &place) const {
    if (!reference.starts_with('#'))
      refuseKeyword("$ref", place.pointer, "it must point into the schema itself");
    try {
      return root.at(OrderedJson::json_pointer(withoutPercents(reference.substr(1))));
    } catch (const OrderedJson::exception &) {
      refuseKeyword("$ref", place.pointer, concat("the schema has nothing at ", excerpt(reference)));
    }
  }

  /// The schema's assertions, with those of `$ref` and `allOf` among them.
  OrderedJson flatten(const OrderedJson &schema, const Place &place) const {
    OrderedJson flat = assertionsOf(schema, place.pointer);
    const OrderedJson parts = take(flat, "allOf");
    if (const OrderedJson reference = take(flat, "$ref"); !reference.is_null()) {
      const Place target = {reference, place.at("").depth, place.nesting};
      flat = mergeAssertions(flatten(resolve(reference, place), target), flat, place.pointer);
    }
    for (size_t index = 0; index < parts.size(); ++index)
      flat = mergeAssertions(std::move(flat), flatten(parts[index], place.at(concat("allOf/", index))), place.pointer);
    return flat;
  }

  Rewritten rewrite(const OrderedJson &schema, const Place &place) {
    OrderedJson own = assertionsOf(schema, place.pointer);
    if (own.size() == 1 && own.contains("allOf") && own["allOf"].size() == 1)
      return rewrite(own["allOf"][0], place.at("allOf/0"));
    if (own.size() != 1 || !own.contains("$ref") || isRaw(place))
      return rewriteFlat(flatten(schema, place), place);
    // A reference that stands alone stays one, so that a schema may be recursive.
    const std::string reference = own["$ref"];
    return define(reference, [&] {
      const Place target = {reference, place.at("").depth, place.nesting + 2};
      return need(rewriteFlat(flatten(resolve(reference, place), target), target), target);
    });
  }

  /// A reference to the definition for `key`, which is made once.
  OrderedJson define(const std::string &key, const std::function<OrderedJson()> &makeBody) {
    const auto [entry, isNew] = defined.try_emplace(key, concat("d", defined.size()));
    if (isNew) {
      OrderedJson body = makeBody();
      definitions.emplace_back(entry->second, std::move(body));
    }
    return OrderedJson{{"$ref", "#/$defs/" + entry->second}};
  }

  bool isRaw(const Place &place) const { return strings == TopStrings::Raw && place.nesting <= 1; }

  Rewritten rewriteFlat(OrderedJson flat, const Place &place) {
    if (flat.empty())
      return flat;
    if (flat.contains("anyOf") || flat.contains("oneOf"))
      return rewriteBranches(std::move(flat), place);
    if (flat.contains("enum"))
      return rewriteEnum(flat, place);
    // Without a type, the keywords tell which is meant.
    if (!flat.contains("type")) {
      OrderedJson types = OrderedJson::array();
      for (const auto &[keyword, value] : flat.items())
        if (const auto type = typeLimitedBy(keyword); type && !isListed(types, *type))
          types.push_back(*type);
      flat["type"] = std::move(types);
    }
    OrderedJson options = OrderedJson::array();
    for (const std::string type : flat["type"]) {
      OrderedJson typed = {{"type", type}};
      for (const auto &[keyword, value] : flat.items())
        if (typeLimitedBy(keyword) == (type == "integer" ? "number" : type))
          typed[keyword] = value;
      options.push_back(type == "object"   ? rewriteObject(std::move(typed), place)
                        : type == "array"  ? rewriteArray(std::move(typed), place)
                        : type == "string" ? rewriteString(std::move(typed), place)
                                           : rewriteScalar(std::move(typed), place));
    }
    return anyOf(std::move(options));
  }

  static Rewritten anyOf(OrderedJson options) {
    if (options.empty())
      return std::nullopt;
    return options.size() == 1 ? std::move(options[0]) : OrderedJson{{"anyOf", std::move(options)}};
  }

  Rewritten rewriteBranches(OrderedJson flat, const Place &place) {
    const char *keyword = flat.contains("anyOf") ? "anyOf" : "oneOf";
    const bool isExclusive = !flat.contains("anyOf");
    const OrderedJson branches = take(flat, keyword);
    const auto placeOf = [&](size_t index) { return place.at(concat(keyword, "/", index)); };
    std::vector<OrderedJson> merged;
    for (size_t index = 0; (isExclusive || !flat.empty()) && index < branches.size(); ++index)
      merged.push_back(mergeAssertions(flat, flatten(branches[index], placeOf(index)), place.pointer));

    OrderedJson options = OrderedJson::array();
    for (size_t index = 0; index < branches.size(); ++index) {
      OrderedJson tags = OrderedJson::array();
      for (size_t other = 0; isExclusive && other < branches.size(); ++other)
        if (other != index && !excludes(merged[index], merged[other], tags, place))
          refuseKeyword("oneOf", place.pointer, "a value could meet two of its schemas. Use \"anyOf\"");
      Rewritten option;
      if (flat.empty() && tags.empty())
        option = rewrite(branches[index], placeOf(index));
      else
        option = rewriteVariant(tags.empty() ? merged[index]
                                             : mergeAssertions(merged[index], {{"required", tags}}, place.pointer),
                                placeOf(index));
      if (option)
        options.push_back(std::move(*option));
    }
    return anyOf(std::move(options));
  }

  /// A merged branch may hold the very union that it is part of, as the nodes of a tree do.
  Rewritten rewriteVariant(const OrderedJson &flat, const Place &place) {
    if (isRaw(place) || !flat.contains("properties") || !admitsTypeOf(flat, OrderedJson::object()))
      return rewriteFlat(flat, place);
    return define(flat.dump(), [&] { return need(rewriteFlat(flat, place), place); });
  }

  /// Whether no value that is written for `own` meets `other`, provided that it has the properties added to `tags`.
  bool excludes(const OrderedJson &own, const OrderedJson &other, OrderedJson &tags, const Place &place) const {
    if (own.contains("enum"))
      return std::ranges::none_of(own["enum"], [&](const OrderedJson &value) {
        return admitsTypeOf(other, value) && (!other.contains("enum") || isListed(other["enum"], value));
      });
    if (other.contains("enum"))
      return std::ranges::none_of(other["enum"], [&](const OrderedJson &value) { return admitsTypeOf(own, value); });
    const auto typesOf = [](const OrderedJson &flat) {
      return flat.contains("type") ? OrderedJson{{"type", flat["type"]}} : OrderedJson::object();
    };
    const OrderedJson shared = mergeAssertions(typesOf(own), typesOf(other), place.pointer)["type"];
    if (shared.is_array() && shared.empty())
      return true;
    if (shared != OrderedJson::array({"object"}) || !own.contains("properties") || own.contains("anyOf") ||
        own.contains("oneOf"))
      return false;

    const OrderedJson theirs = other.value("properties", OrderedJson::object());
    for (const auto &[name, schema] : own["properties"].items()) {
      OrderedJson unused;
      if (const OrderedJson tag = flatten(schema, place.at(name));
          tag.contains("enum") && theirs.contains(name) &&
          excludes(tag, flatten(theirs[name], place.at(name)), unused, place)) {
        if (!isListed(own.value("required", OrderedJson::array()), name) && !isListed(tags, name))
          tags.push_back(name);
        return true;
      }
    }
    return restOf(own) == false && !own.contains("patternProperties") &&
           std::ranges::any_of(other.value("required", OrderedJson::array()), [&](const OrderedJson &name) {
             return !own["properties"].contains(name.get<std::string>()) &&
                    !isListed(own.value("required", OrderedJson::array()), name);
           });
  }

  static Rewritten rewriteEnum(const OrderedJson &flat, const Place &place) {
    OrderedJson values = OrderedJson::array();
    std::ranges::copy_if(flat["enum"], std::back_inserter(values),
                         [&](const OrderedJson &value) { return admitsTypeOf(flat, value); });
    if (!hasExactNumbers(values))
      refuseKeyword("enum", place.pointer, "a number is too large");
    for (const auto &[keyword, limit] : flat.items())
      if (std::ranges::any_of(values, [&](const auto &value) { return typeLimitedBy(keyword) == value.type_name(); }))
        refuseKeyword(keyword, place.pointer, "it stands beside \"enum\" or \"const\"");
    return values.empty() ? Rewritten() : OrderedJson{{"enum", std::move(values)}};
  }

  /// XGrammar writes six decimals, and takes a range without such a number for the empty text.
  static void checkRange(const OrderedJson &schema, const Place &place) {
    constexpr double kSteps = 1e6, kFar = std::numeric_limits<double>::infinity();
    const auto steps = [&](const char *bound, double fallback) { return schema.value(bound, fallback) * kSteps; };
    const double first = std::max(std::ceil(steps("minimum", -kFar)), std::floor(steps("exclusiveMinimum", -kFar)) + 1);
    const double last = std::min(std::floor(steps("maximum", kFar)), std::ceil(steps("exclusiveMaximum", kFar)) - 1);
    if (first > last)
      refuseKeyword(schema.contains("maximum") ? "maximum" : "exclusiveMaximum", place.pointer,
                    "no number of up to six decimals lies in its range");
  }

  static OrderedJson rewriteScalar(OrderedJson schema, const Place &place) {
    if (schema["type"] == "integer")
      for (const char *bound : {"minimum", "exclusiveMaximum", "maximum", "exclusiveMinimum"}) {
        if (!schema.contains(bound) || !schema[bound].is_number_float())
          continue;
        const bool goesUp = bound == std::string_view("minimum") || bound == std::string_view("exclusiveMaximum");
        schema[bound] = goesUp ? std::ceil(schema[bound].get<double>()) : std::floor(schema[bound].get<double>());
      }
    if (schema.size() == 1)
      return schema;
    if (schema["type"] == "number")
      checkRange(schema, place);
    return triedOut(schema, schema.contains("multipleOf") ? "multipleOf" : std::next(schema.begin()).key(), place);
  }

  OrderedJson rewriteString(OrderedJson schema, const Place &place) const {
    if (schema.value("minLength", 1) == 0)
      schema.erase("minLength");
    if (isFreeFormat(schema.value("format", "")))
      schema.erase("format");
    if (schema.contains("format") && schema.value("minLength", 0) == 1 && schema["format"] != "uri-reference" &&
        schema["format"] != "uri-template" && schema["format"] != "json-pointer")
      schema.erase("minLength");
    for (const char *keyword : {"format", "pattern"})
      for (const auto &[other, value] : schema.items())
        if (schema.contains(keyword) && other != keyword && other != "type")
          refuseKeyword(other, place.pointer, concat("it stands beside \"", keyword, "\""));

    if (schema.contains("pattern"))
      schema["pattern"] = wholeMatchOf(schema["pattern"].get<std::string>());
    if (isRaw(place))
      checkRawString(schema, place);
    if (const std::string format = schema.value("format", ""); kFormatPatterns.contains(format))
      return {{"type", "string"}, {"pattern", kFormatPatterns.at(format)}};
    if (schema.contains("format") && !kBuiltInFormats.contains(schema.value("format", "")))
      refuseKeyword("format", place.pointer, concat(excerpt(schema["format"]), " is not supported"));
    return schema.size() == 1 || schema.contains("format") ? schema
                                                           : triedOut(schema, std::next(schema.begin()).key(), place);
  }

  /// Such a string could hold its own closing tag, and whatever followed that would be free.
  static void checkRawString(const OrderedJson &schema, const Place &place) {
    constexpr auto kReason = "this model writes a string argument without quotes";
    for (const char *keyword : {"minLength", "maxLength"})
      if (schema.contains(keyword))
        refuseKeyword(keyword, place.pointer, kReason);
    const std::string pattern = schema.value("pattern", "");
    for (const char *anyText : {".*", ".+", ".{", "[^", "\\S", "\\W", "\\D"})
      if (pattern.find(anyText) != std::string::npos)
        refuseKeyword("pattern", place.pointer, kReason);
  }

  OrderedJson rewriteArray(OrderedJson schema, const Place &place) {
    const OrderedJson tuple = take(schema, "prefixItems");
    const bool needsMore = tuple.empty() || schema.value("minItems", size_t{0}) > tuple.size();
    const OrderedJson rest = schema.value("items", schema.value("unevaluatedItems", OrderedJson(needsMore)));
    schema.erase("unevaluatedItems");
    for (size_t index = 0; index < std::min(tuple.size(), schema.value("maxItems", tuple.size())); ++index) {
      const Place inner = place.inside(concat("prefixItems/", index));
      schema["prefixItems"].push_back(need(rewrite(tuple[index], inner), inner));
    }
    schema["items"] = rewrite(rest, place.inside("items")).value_or(false);
    return schema;
  }

  /// The schema of the properties that are not listed. A model that may add any to a list seldom stops.
  static OrderedJson restOf(const OrderedJson &schema) {
    const bool listsAny = schema.contains("properties") || schema.contains("patternProperties");
    return schema.value("additionalProperties", schema.value("unevaluatedProperties", OrderedJson(!listsAny)));
  }

  OrderedJson rewriteObject(OrderedJson schema, const Place &place) {
    OrderedJson rest = restOf(schema);
    const OrderedJson unlisted =
        schema.value("additionalProperties", schema.value("unevaluatedProperties", OrderedJson(true)));
    schema.erase("unevaluatedProperties");
    const OrderedJson required = schema.value("required", OrderedJson::array());
    OrderedJson listed = take(schema, "properties");
    for (const std::string name : required)
      if (!listed.contains(name))
        listed[name] = unlisted;

    JsonEntries properties;
    for (const auto &[name, property] : listed.items()) {
      const Place inner = place.inside(concat("properties/", name));
      if (Rewritten written = rewrite(property, inner); written || isListed(required, name))
        properties.emplace_back(name, need(std::move(written), inner));
      else
        rest = false; // or the name could come back as one of the rest
      // XGrammar tells further names from the listed ones only in ASCII.
      if (std::ranges::any_of(name, [](char byte) { return byte < ' ' || byte > '~' || byte == '"' || byte == '\\'; }))
        rest = false;
    }
    if (!properties.empty())
      schema["properties"] = objectOf(std::move(properties));
    const Rewritten further = rewrite(rest, place.inside("additionalProperties"));
    schema["additionalProperties"] = further.value_or(false);
    rewriteNames(schema, !listed.empty(), place);

    // A name that is free may be written twice, and then counts once.
    if (const auto least = schema.value("minProperties", size_t{0});
        least > std::max<size_t>(required.size(), 1) && (further || schema.contains("patternProperties")))
      refuseKeyword("minProperties", place.pointer, "the properties are not all listed");
    return schema;
  }

  void rewriteNames(OrderedJson &schema, bool listsAny, const Place &place) {
    if (const OrderedJson names = take(schema, "propertyNames"); !names.is_null()) {
      const Place inner = place.inside("propertyNames");
      const OrderedJson anyString = {{"type", "string"}};
      const OrderedJson flat = mergeAssertions(assertionsOf(anyString, ""), flatten(names, inner), inner.pointer);
      if (OrderedJson written = need(rewriteFlat(flat, inner), inner); written != anyString) {
        if (listsAny || schema.contains("patternProperties"))
          refuseKeyword("propertyNames", place.pointer, "it stands beside listed properties or patterns");
        if (schema["additionalProperties"] != false)
          schema["propertyNames"] = std::move(written);
      }
    }
    const OrderedJson patterns = take(schema, "patternProperties");
    if (patterns.empty())
      return;
    if (listsAny || patterns.size() > 1)
      refuseKeyword("patternProperties", place.pointer, "it must be one pattern, without listed properties");
    const Place inner = place.inside("patternProperties");
    const std::string pattern =
        rewriteString({{"type", "string"}, {"pattern", patterns.begin().key()}}, inner)["pattern"];
    schema["patternProperties"][pattern] = need(rewrite(patterns.front(), inner), inner);
    schema["additionalProperties"] = false;
  }

  const OrderedJson &root;
  TopStrings strings;
  std::map<std::string, std::string> defined; ///< the name of each reference or variant among the definitions
  JsonEntries definitions;
};

} // namespace

OrderedJson enforceableSchema(const OrderedJson &schema, TopStrings strings) { return Rewriter(schema, strings).run(); }

} // namespace mlac
