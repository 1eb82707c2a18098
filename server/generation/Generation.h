// The one path from a request of any API to its answer.
#pragma once

#include "server/Metrics.h"
#include "server/generation/AnswerWriter.h"
#include "server/http/Exchange.h"

namespace mlac::serve {

class Generator {
public:
  Generator(const ServedModel &model, Scheduler &scheduler, Metrics &metrics);

  /// Runs a request to its end, and returns what is left to send: a whole answer, or the end of a stream. The work is
  /// cancelled when the client leaves. It throws only while nothing has been sent; a stream reports a failure in an
  /// event. Any number of threads may call it at once.
  Rope run(const GenerationRequest &request, AnswerWriter &writer, Exchange &exchange, RequestRecord &record);

private:
  std::shared_ptr<const Grammar> compile(const WantedGrammar &wanted, AnswerSyntax &syntax) const;

  const ServedModel &model;
  Scheduler &scheduler;
  Metrics &metrics;
  std::optional<GrammarCompiler> grammars; ///< with a tokenizer
};

} // namespace mlac::serve
