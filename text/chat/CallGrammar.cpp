#include "text/chat/CallGrammar.h"

#include "support/Error.h"

namespace mlac {
namespace {

OrderedJson constant(std::string_view text) { return {{"type", "const_string"}, {"value", text}}; }
OrderedJson pattern(std::string_view regex) { return {{"type", "regex"}, {"pattern", regex}}; }

OrderedJson combined(const char *type, std::vector<OrderedJson> elements) {
  return {{"type", type}, {"elements", std::move(elements)}};
}

OrderedJson tag(std::string_view begin, OrderedJson content, std::string_view end) {
  return {{"type", "tag"}, {"begin", begin}, {"content", std::move(content)}, {"end", end}};
}

OrderedJson instanceOf(const OrderedJson &schema, std::string_view style) {
  return {{"type", "json_schema"}, {"json_schema", schema}, {"style", style}};
}

OrderedJson callOf(const CallRules::Tool &tool, const ChatFormat &format) {
  const OrderedJson anyObject = {{"type", "object"}, {"additionalProperties", true}};
  OrderedJson arguments = instanceOf(tool.parameters.is_null() ? anyObject : tool.parameters, format.grammarStyle);
  if (!format.namesCallsById)
    return tag(concat(format.callBegin, tool.name, format.nameEnd), std::move(arguments), format.callEnd);
  std::string id = numberedCallId(tool.name, 0);
  id.pop_back(); // the model chooses the number
  return tag(concat(format.callBegin, id),
             combined("sequence", {pattern("[0-9]{1,5}"), constant(format.nameEnd), std::move(arguments)}),
             format.callEnd);
}

} // namespace

std::string structuralTag(const ChatFormat &format, const CallRules &rules) {
  OrderedJson calls = OrderedJson::array();
  for (const CallRules::Tool &tool : rules.tools)
    calls.push_back(callOf(tool, format));
  OrderedJson section = {{"type", "tags_with_separator"},
                         {"tags", calls},
                         {"separator", format.separator},
                         {"at_least_one", true},
                         {"stop_after_first", !rules.allowsSeveral}};
  if (!format.callsBegin.empty()) {
    section = tag(format.callsBegin, std::move(section), format.callsEnd);
    calls = OrderedJson::array({section});
  }

  // Several families set their calls off by a blank line.
  OrderedJson answer = combined("sequence", {pattern("\\n{0,2}"), std::move(section)});
  if (!rules.mustCall && !rules.answerSchema.is_null())
    answer = combined("or", {instanceOf(rules.answerSchema, "json"), std::move(answer)});
  else if (!rules.mustCall)
    answer = {{"type", "triggered_tags"},
              {"triggers", OrderedJson::array({format.opener()})},
              {"tags", std::move(calls)},
              {"stop_after_first", !rules.allowsSeveral}};
  return OrderedJson({{"type", "structural_tag"}, {"format", std::move(answer)}}).dump();
}

} // namespace mlac
