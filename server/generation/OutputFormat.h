#pragma once

#include "server/Fields.h"
#include "text/grammar/Grammar.h"

namespace mlac::serve {

/// The form that a request wants its answer to have.
struct OutputFormat {
  std::string field;
  GrammarSpec spec;
  OrderedJson schema = {}; ///< where the kind is JsonSchema
};

/// Reads a schema, which may also be written in a string.
OutputFormat readSchemaFormat(const Fields &holder, std::string_view name);

/// Reads {"type": "text" | "json_object" | "json_schema"}. The `schema` is beside the type, or in the object that
/// `schemaHolder` names. None for plain text.
std::optional<OutputFormat> readTypedFormat(const Fields &holder, std::string_view name,
                                            std::string_view schemaHolder = "");

} // namespace mlac::serve
