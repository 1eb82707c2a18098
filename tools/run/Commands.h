// The things that mlac-run does, each in its own file.
#pragma once

#include "runtime/artifact/Artifact.h"
#include "tools/run/Arguments.h"

namespace mlac {

void writeLogits(const RunArguments &arguments, const Artifact &artifact);
void continueTokens(const RunArguments &arguments, const Artifact &artifact);
void continuePrompt(const RunArguments &arguments, const Artifact &artifact);
void chat(const RunArguments &arguments, const Artifact &artifact);
void printPerplexity(const RunArguments &arguments, const Artifact &artifact);
void printBenchmark(const RunArguments &arguments, const Artifact &artifact);

} // namespace mlac
