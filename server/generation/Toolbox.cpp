#include "server/generation/Toolbox.h"

#include "text/chat/CallGrammar.h"

#include <algorithm>

namespace mlac::serve {
namespace {

/// A schema is copied several times on its way into the prompt and the grammar.
constexpr size_t kMaxTools = 2048, kMaxToolBytes = 2 * kMiB;

/// A schema that is not enforced need only describe an object.
void checkParameters(const Fields &schema) {
  if (const OrderedJson *type = schema.find("type"); type && *type != "object")
    schema.refuse("type", "must be \"object\", since a tool's arguments are one, not ", excerpt(*type));
  const Fields properties = schema.nested("properties");
  for (const auto &[key, property] : properties.json().items())
    if (!property.is_object() && !property.is_boolean())
      properties.refuse(key, "must be a JSON schema, not ", excerpt(property));
  if (const OrderedJson &required = schema.list("required"); !std::ranges::all_of(required, &OrderedJson::is_string))
    schema.refuse("required", "must be a list of names, not ", excerpt(required));
}

/// Arguments are an object whatever the schema leaves unsaid.
OrderedJson ofAnObject(OrderedJson schema) {
  if (schema.empty())
    return {{"type", "object"}, {"properties", OrderedJson::object()}, {"additionalProperties", false}};
  if (!schema.contains("$ref"))
    schema["type"] = "object";
  return schema;
}

} // namespace

void Toolbox::add(const Fields &function, const std::string &name, std::string_view schemaField,
                  OrderedJson description) {
  bytes += (description.is_null() ? function.json() : description).dump().size();
  if (tools.size() == kMaxTools || bytes > kMaxToolBytes)
    refuseField("tools", "is past the limit of ", kMaxTools, " tools and ", formatBytes(kMaxToolBytes), " in all");
  if (!isToolName(name))
    function.refuse("name", "is ", excerpt(name), ", but must have 1 to ", kMaxToolNameBytes,
                    " bytes, with no white space and none of", kNotInToolNames);
  if (!names.insert(name).second)
    function.refuse("name", "is ", excerpt(name), ", which another tool has too");
  const std::string_view purpose = function.text("description").value_or("");
  const Fields schema = function.nested(schemaField);
  checkParameters(schema);
  if (description.is_null())
    description = {{"type", "function"},
                   {"function", {{"name", name}, {"description", purpose}, {"parameters", schema.json()}}}};
  tools.push_back({name, std::move(description), ofAnObject(schema.json()), function.flag("strict").value_or(false)});
}

void Toolbox::choose(Choice chosen, const Fields &holder, std::string_view field) {
  if (chosen == Choice::Required && tools.empty())
    holder.refuse(field, "demands a call, but there are no `tools`");
  choice = chosen;
}

void Toolbox::allow(const std::string &name, const Fields &holder, std::string_view field) {
  if (!names.contains(name))
    holder.refuse(field, "names ", excerpt(name), ", which is not among the `tools`");
  allowed.insert(name);
}

OrderedJson Toolbox::descriptions() const {
  OrderedJson all;
  if (mayCall())
    for (const Tool &tool : tools)
      all.push_back(tool.description);
  return all;
}

std::shared_ptr<const ParameterTypes> Toolbox::types(const ChatFormat &format,
                                                     const std::set<std::string> &enforced) const {
  if (format.arguments != ChatFormat::Arguments::PlainTags)
    return nullptr;
  return std::make_shared<const ParameterTypes>(descriptions(), enforced);
}

/// The allowed tools whose schemas may go into a grammar. Refuses a strict one whose values could not be read back.
std::set<std::string> Toolbox::enforceable(const ChatFormat &format, bool onlyStrict) const {
  const std::shared_ptr<const ParameterTypes> read = types(format, names);
  std::set<std::string> found;
  for (const Tool &tool : tools) {
    if ((onlyStrict && !tool.isStrict) || (!allowed.empty() && !allowed.contains(tool.name)))
      continue;
    if (!read || !read->hasPatternWithSpace(tool.name))
      found.insert(tool.name);
    else if (tool.isStrict)
      refuseField("tools", "cannot be enforced: a \"pattern\" of ", excerpt(tool.name),
                  " may match white space, and this model writes a string argument without quotes");
  }
  return found;
}

std::optional<WantedGrammar> Toolbox::grammar(const ChatFormat &format,
                                              const std::optional<OutputFormat> &output) const {
  if (!mayCall())
    return output ? std::optional(WantedGrammar{output->field, output->spec}) : std::nullopt;
  const bool hasStrict = std::ranges::any_of(tools, &Tool::isStrict), mustCall = choice == Choice::Required;
  if (!mustCall && !hasStrict && allowed.empty() && !output)
    return std::nullopt;

  CallRules rules = {{}, mustCall, allowsSeveral};
  if (output && !mustCall) {
    if (output->spec.kind != GrammarSpec::Kind::JsonSchema && output->spec.kind != GrammarSpec::Kind::JsonObject)
      refuseField(output->field, "does not go with `tools`; only a JSON answer does");
    rules.answerSchema =
        output->schema.is_null() ? OrderedJson({{"type", "object"}, {"additionalProperties", true}}) : output->schema;
  }
  const auto specWith = [&](const std::set<std::string> &enforced) {
    rules.tools.clear();
    for (const Tool &tool : tools)
      if (allowed.empty() || allowed.contains(tool.name))
        rules.tools.push_back({tool.name, enforced.contains(tool.name) ? tool.parameters : OrderedJson()});
    return GrammarSpec{GrammarSpec::Kind::StructuralTag, structuralTag(format, rules)};
  };
  const std::set<std::string> strict = enforceable(format, /*onlyStrict=*/true);
  WantedGrammar wanted = {.field = output && !mustCall && !hasStrict ? output->field : "tools",
                          .spec = specWith(strict),
                          .types = types(format, strict)};
  // A model that is made to call needs the schemas' help, but only `strict` is a promise to keep to them.
  if (const std::set<std::string> all = mustCall ? enforceable(format, /*onlyStrict=*/false) : strict; all != strict) {
    wanted.looser = std::exchange(wanted.spec, specWith(all));
    wanted.looserTypes = std::exchange(wanted.types, types(format, all));
  }
  return wanted;
}

void readOpenAiToolChoice(const Fields &body, Toolbox &tools, std::string (*nameIn)(const Fields &)) {
  const auto chooseBy = [&](const Fields &holder, std::string_view field) {
    const std::string_view word = holder.text(field).value_or("auto");
    if (word != "auto" && word != "none" && word != "required")
      holder.refuse(field, "must be auto, none or required, not ", excerpt(word));
    using enum Toolbox::Choice;
    tools.choose(word == "auto" ? Auto : word == "none" ? None : Required, holder, field);
  };
  if (!body.flag("parallel_tool_calls").value_or(true))
    tools.allowOneCall();
  if (const OrderedJson *given = body.find("tool_choice"); !given || !given->is_object())
    return chooseBy(body, "tool_choice");

  const Fields choice = body.nested("tool_choice");
  if (choice.requireText("type") == "allowed_tools") {
    const Fields subset = choice.find("allowed_tools") ? choice.nested("allowed_tools") : choice;
    chooseBy(subset, "mode");
    subset.forEach("tools", [&](const Fields &tool) { tools.allow(nameIn(tool), body, "tool_choice"); });
    return;
  }
  tools.allow(nameIn(choice), body, "tool_choice");
  tools.choose(Toolbox::Choice::Required, body, "tool_choice");
  tools.allowOneCall();
}

} // namespace mlac::serve
