// Values as Python prints them.
#pragma once

#include "text/jinja/Workspace.h"

namespace mlac::jinja {

/// `str(value)`. An undefined value is empty.
std::string_view toText(Workspace &space, Value value);
/// The same as a value, which keeps the mark of markup.
Value toString(Workspace &space, Value value);
/// `repr(value)`.
std::string_view represent(Workspace &space, Value value);

} // namespace mlac::jinja
