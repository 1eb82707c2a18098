#include "server/openai/StructuredOutput.h"

#include <algorithm>

namespace mlac::serve {
namespace {

using Kind = GrammarSpec::Kind;

/// The fields are named `prefix` and then json, choice, regex or grammar.
void addVllmFormats(const Fields &holder, const std::string &prefix, std::vector<OutputFormat> &formats) {
  if (holder.find(prefix + "json"))
    formats.push_back(readSchemaFormat(holder, prefix + "json"));
  if (const std::string name = prefix + "choice"; holder.find(name)) {
    const OrderedJson &choices = holder.list(name);
    if (choices.empty() || !std::ranges::all_of(choices, &OrderedJson::is_string))
      holder.refuse(name, "must be a list of one or more strings, not ", excerpt(choices));
    formats.push_back({holder.pathOf(name), {Kind::Choice, choices.dump()}});
  }
  for (const auto &[name, kind] : {std::pair(prefix + "regex", Kind::Regex), {prefix + "grammar", Kind::Ebnf}})
    if (const std::optional<std::string_view> source = holder.text(name))
      formats.push_back({holder.pathOf(name), {kind, std::string(*source)}});
}

} // namespace

std::optional<OutputFormat> readStructuredOutput(const Fields &body) {
  std::vector<OutputFormat> formats;
  if (std::optional<OutputFormat> format = readTypedFormat(body, "response_format", "json_schema"))
    formats.push_back(std::move(*format));
  addVllmFormats(body, "guided_", formats);

  const Fields options = body.nested("structured_outputs");
  addVllmFormats(options, "", formats);
  if (options.flag("json_object").value_or(false))
    formats.push_back({options.pathOf("json_object"), {Kind::JsonObject}});
  constexpr std::array<std::string_view, 5> kKnown = {"json", "json_object", "choice", "regex", "grammar"};
  for (const auto &[name, value] : options.json().items())
    if (!value.is_null() && value != false && std::ranges::find(kKnown, name) == kKnown.end())
      options.refuse(name, "is not supported, and would change the answer; leave it out");

  if (formats.size() > 1)
    refuseField(formats[1].field, "does not go with `", formats[0].field, "`; choose one");
  return formats.empty() ? std::nullopt : std::optional(std::move(formats.front()));
}

} // namespace mlac::serve
