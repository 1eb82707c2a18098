// XGrammar reads one of `$ref`, `const`, `enum`, `anyOf`, `oneOf`, `allOf` and `type`, and ignores what stands beside
// it. These functions fold such schemas into one.
#pragma once

#include "text/tokenizer/OrderedJson.h"

#include <optional>

namespace mlac {

/// `place` is a JSON pointer into the schema.
[[noreturn]] void refuseKeyword(std::string_view keyword, std::string_view place, std::string_view reason);

/// The keywords that limit a value, with a list for `type`, `enum` for `const`, and older drafts' forms in today's.
/// Refuses one that is malformed or that is never enforced. A schema that nothing meets has an empty `type`.
OrderedJson assertionsOf(const OrderedJson &schema, const std::string &place);

/// The type to which a keyword applies, if just to one. Integers are numbers.
std::optional<std::string_view> typeLimitedBy(std::string_view keyword);

/// Whether assertions' `type` lets the value pass.
bool admitsTypeOf(const OrderedJson &assertions, const OrderedJson &value);

/// The assertions of the values that meet both.
OrderedJson mergeAssertions(OrderedJson first, const OrderedJson &second, const std::string &place);

bool isListed(const OrderedJson &list, const OrderedJson &value);

} // namespace mlac
