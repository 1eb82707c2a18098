#pragma once

#include <string>
#include <string_view>

namespace mlac {

/// The same pattern in the spelling that both of XGrammar's readers take: in ASCII, and without needless escapes.
std::string respellRegex(std::string_view pattern);

/// XGrammar's `.` also matches a line break. This gives it the usual meaning.
std::string withNarrowDots(std::string_view pattern);

/// A schema's `pattern` may match anywhere, and XGrammar's match all of a text. So one that is anchored at just one end
/// gets any text at the other. One without anchors stays whole, as its authors nearly always mean it.
std::string wholeMatchOf(std::string_view pattern);

} // namespace mlac
