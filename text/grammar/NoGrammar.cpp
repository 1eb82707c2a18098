// Stands in for all of this folder in a build without XGrammar.
#include "text/grammar/Grammar.h"

#include "support/Error.h"

namespace mlac {

struct GrammarCompiler::Parts {};

// NOLINTNEXTLINE(performance-unnecessary-value-param): the real one keeps them.
GrammarCompiler::GrammarCompiler(Tokenizer, int, std::vector<int>, GrammarLimits) {}
GrammarCompiler::~GrammarCompiler() = default;

bool GrammarCompiler::isAvailable() { return false; }

std::shared_ptr<const Grammar> GrammarCompiler::compile(const GrammarSpec &) const {
  fail("this build of mlac has no structured output. Build it again with -DMLAC_XGRAMMAR=ON");
}

} // namespace mlac
