#pragma once

#include "text/grammar/Grammar.h"

namespace mlac {

/// Any spec as an XGrammar structural tag, which can hold each of the other kinds. Its schemas are all enforceable.
std::string structuralTagOf(const GrammarSpec &spec);

} // namespace mlac
