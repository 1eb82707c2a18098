#pragma once

#include "text/tokenizer/OrderedJson.h"

namespace mlac {

/// The most white space between two of JSON's tokens: a line break, and the indentation of a deep value.
constexpr int kMaxJsonSpaces = 24;

/// How an object's own string values are written. Those of nested values are always JSON.
enum class TopStrings : uint8_t { Json, Raw };

/// A schema that XGrammar enforces in full, and whose every value meets `schema`. It may admit fewer: no unlisted
/// properties, for one, unless `additionalProperties` asks for them. Refuses a keyword for which there is no such form.
OrderedJson enforceableSchema(const OrderedJson &schema, TopStrings strings = TopStrings::Json);

} // namespace mlac
