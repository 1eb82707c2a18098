#include "server/generation/OutputFormat.h"

#include "text/tokenizer/OrderedJson.h"

namespace mlac::serve {

OutputFormat readSchemaFormat(const Fields &holder, std::string_view name) {
  constexpr int64_t kMaxBytes = GrammarLimits().sourceBytes;
  if (const int64_t bytes = std::ssize(holder.require(name).dump()); bytes > kMaxBytes) // before it is copied
    holder.refuse(name, "has ", formatBytes(bytes), ", more than the limit of ", formatBytes(kMaxBytes));
  OrderedJson schema = holder.require(name);
  if (schema.is_string()) {
    const std::string text = schema;
    try {
      schema = parseStrictOrderedObject(text, "it", {});
    } catch (const Error &error) {
      holder.refuse(name, "must be a JSON schema, but ", error.what());
    }
  }
  if (!schema.is_object())
    holder.refuse(name, "must be a JSON schema, not ", excerpt(schema));
  return {holder.pathOf(name), {GrammarSpec::Kind::JsonSchema, schema.dump()}, std::move(schema)};
}

std::optional<OutputFormat> readTypedFormat(const Fields &holder, std::string_view name,
                                            std::string_view schemaHolder) {
  const Fields format = holder.nested(name);
  const std::string_view type = format.json().empty() ? "text" : format.requireText("type");
  if (type == "json_object")
    return OutputFormat{holder.pathOf(name), {GrammarSpec::Kind::JsonObject}};
  if (type == "json_schema")
    return readSchemaFormat(schemaHolder.empty() ? format : format.nested(schemaHolder), "schema");
  if (type != "text")
    format.refuse("type", "must be text, json_object or json_schema, not ", excerpt(type));
  return std::nullopt;
}

} // namespace mlac::serve
