// The work on text that operators, methods and filters share.
#pragma once

#include "text/jinja/Unicode.h"
#include "text/jinja/Workspace.h"

namespace mlac::jinja {

/// An offset in bytes, or kNowhere.
size_t findText(Workspace &space, std::string_view text, std::string_view wanted);
size_t findLastText(Workspace &space, std::string_view text, std::string_view wanted);

/// A negative `count` has no limit.
std::string_view replace(Workspace &space, std::string_view text, std::string_view from, std::string_view to,
                         int64_t count);
std::string_view repeat(Workspace &space, std::string_view text, int64_t times);

enum class Side { Start, End, Both };

/// Removes white space, or the `characters` unless that is none.
Value strip(Workspace &space, Value string, Value characters, Side side);
/// Adds `fill` until the text has `width` characters.
std::string_view pad(Workspace &space, std::string_view text, int64_t width, std::string_view fill, Side side);
std::vector<Value> splitLines(Workspace &space, std::string_view text, bool keepEnds);

/// The first character of a word takes the case `initial`, and the others `rest`. Without `separates`, all is one word.
Value changeCase(Workspace &space, Value string, Case initial, Case rest, bool (*separates)(char32_t) = nullptr);
/// Whether there is a cased character, and every such one is `wanted`.
bool isAllInCase(Workspace &space, std::string_view text, bool (*wanted)(char32_t));

/// Markup stays as it is.
Value escapeHtml(Workspace &space, Value string);

} // namespace mlac::jinja
