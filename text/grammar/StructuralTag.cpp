#include "text/grammar/StructuralTag.h"

#include "support/Error.h"
#include "text/grammar/Regex.h"
#include "text/grammar/Schema.h"
#include "text/tokenizer/Utf8.h"

namespace mlac {
namespace {

/// The source may be any value, and the reader with the limits takes objects.
OrderedJson parseValue(const std::string &source, const std::string &origin) {
  if (const size_t start = source.find_first_not_of(" \t\r\n"); start != std::string::npos && source[start] == '{')
    return parseOrderedObject(source, origin);
  return parseOrderedObject(concat("{\"value\":", source, "}"), origin)["value"];
}

OrderedJson formatOfChoices(const OrderedJson &choices) {
  if (!choices.is_array() || choices.empty() || !std::ranges::all_of(choices, &OrderedJson::is_string))
    fail("the choices must be a list of at least one string");
  OrderedJson elements = OrderedJson::array();
  for (const OrderedJson &choice : choices)
    elements.push_back({{"type", "const_string"}, {"value", choice}});
  return {{"type", "or"}, {"elements", std::move(elements)}};
}

OrderedJson formatOf(const GrammarSpec &spec) {
  switch (spec.kind) {
  case GrammarSpec::Kind::JsonSchema:
    return {{"type", "json_schema"}, {"json_schema", parseValue(spec.source, "the schema")}};
  case GrammarSpec::Kind::JsonObject:
    return {{"type", "json_schema"}, {"json_schema", {{"type", "object"}}}};
  case GrammarSpec::Kind::Choice:
    return formatOfChoices(parseValue(spec.source, "the list of choices"));
  case GrammarSpec::Kind::Regex:
    return {{"type", "regex"}, {"pattern", withNarrowDots(spec.source)}};
  case GrammarSpec::Kind::Ebnf:
    return {{"type", "grammar"}, {"grammar", spec.source}};
  case GrammarSpec::Kind::StructuralTag:
    break;
  }
  return parseOrderedObject(spec.source, "the structural tag")["format"];
}

/// Goes through the formats within a format, whatever their kind.
void makeEnforceable(OrderedJson &format) {
  if (format.is_object() && format.contains("json_schema")) {
    const bool isJson = format.value("style", OrderedJson("json")) == "json" &&
                        format.value("type", OrderedJson()) != "qwen_xml_parameter";
    format["json_schema"] = enforceableSchema(format["json_schema"], isJson ? TopStrings::Json : TopStrings::Raw);
    if (OrderedJson &spaces = format["max_whitespace_cnt"]; !spaces.is_number_unsigned() || spaces > kMaxJsonSpaces)
      spaces = kMaxJsonSpaces;
    format.erase("any_order"); // with it, a required property may be missing
  } else if (format.is_object() && format.value("pattern", OrderedJson()).is_string()) {
    format["pattern"] = respellRegex(format["pattern"].get<std::string>());
  } else if (format.is_structured()) {
    std::ranges::for_each(format, makeEnforceable);
  }
}

} // namespace

std::string structuralTagOf(const GrammarSpec &spec) {
  if (findInvalidUtf8(spec.source))
    fail("the grammar is not UTF-8");
  OrderedJson format = formatOf(spec);
  makeEnforceable(format);
  if (!spec.reasoningEnd.empty()) {
    const OrderedJson reasoning = {
        {"type", "tag"}, {"begin", ""}, {"content", {{"type", "any_text"}}}, {"end", spec.reasoningEnd}};
    const OrderedJson gap = {{"type", "regex"}, {"pattern", "\\n{0,2}"}};
    format = {{"type", "sequence"}, {"elements", OrderedJson::array({reasoning, gap, format})}};
  }
  return OrderedJson{{"type", "structural_tag"}, {"format", std::move(format)}}.dump();
}

} // namespace mlac
