// What a template can call by name.
#pragma once

#include "text/jinja/Call.h"

namespace mlac::jinja {

/// These run the filter or test `call.name`, and refuse one that is not supported.
Value applyFilter(const Call &call);
Value applyTest(const Call &call);

/// Null if there is none.
const Builtin *findFilter(std::string_view name);
const Builtin *findGlobal(std::string_view name);
const Builtin *findMethod(Kind kind, std::string_view name);

/// Whether the method would change its list or dict. Such a method is undefined, yet hides a key of the same name.
bool isMutator(Kind kind, std::string_view name);

std::span<const Builtin> sequenceFilters();
std::span<const Builtin> stringMethods();

} // namespace mlac::jinja
