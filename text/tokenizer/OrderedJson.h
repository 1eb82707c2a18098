// JSON that keeps its keys in order, as templates print it. The library compares each new key with all before it, so
// its own ways to parse, convert and update such an object take quadratic time.
#pragma once

#include "support/Json.h"

#include <stop_token>

namespace mlac {

using OrderedJson = nlohmann::ordered_json;
using JsonEntries = std::vector<std::pair<std::string, OrderedJson>>;

/// A repeated key keeps its first place and its last value.
OrderedJson objectOf(JsonEntries entries);
/// Adds those of `object`, if it is one, to the end.
void appendEntries(JsonEntries &entries, OrderedJson object);

OrderedJson toOrdered(const Json &json);
/// Has the limits and the errors of `parseJsonObject`.
OrderedJson parseOrderedObject(std::string_view text, const std::string &origin);
/// Each takes hundreds of bytes on its way to a chat template, and as few as two in the text.
constexpr int64_t kMaxJsonContainers = 100'000;
/// The same for what a program wrote, which has no comments and no NUL. It limits the number of objects and lists, and
/// fails soon after a `stop`.
OrderedJson parseStrictOrderedObject(std::string_view text, const std::string &origin, const std::stop_token &stop);
/// Only for text that another parser has accepted within its limits.
OrderedJson parseOrdered(std::string_view text);

/// As Python's `json.dumps` writes it without `ensure_ascii`, and so as models have seen it.
std::string spacedJson(const OrderedJson &value);

} // namespace mlac
