#include "runtime/Generation.h"

#include <algorithm>

namespace mlac {
namespace {

/// Moves as much of `pending` as one step takes out of it.
std::vector<Request> takeStep(const Engine &engine, std::span<Request> &pending) {
  std::vector<Request> step;
  int tokenRoom = engine.maxStepTokens();
  int outputRoom = engine.maxStepOutputs();
  while (!pending.empty() && tokenRoom > 0 && outputRoom > 0) {
    Request &rest = pending.front();
    const int count = std::min(rest.size(), rest.outputs == Outputs::All ? std::min(tokenRoom, outputRoom) : tokenRoom);
    const bool whole = count == rest.size();
    step.push_back({rest.sequence, rest.tokens.first(count),
                    whole || rest.outputs == Outputs::All ? rest.outputs : Outputs::None});
    tokenRoom -= count;
    outputRoom -= step.back().outputCount();
    rest.tokens = rest.tokens.subspan(count);
    pending = pending.subspan(whole ? 1 : 0);
  }
  return step;
}

} // namespace

std::vector<int> runRequests(Engine &engine, std::span<const Request> requests, const LogitsSink &lastLogits) {
  std::vector<Request> remainders(requests.begin(), requests.end());
  std::vector<int> chosen;
  for (std::span<Request> pending = remainders; !pending.empty();) {
    const std::vector<Request> step = takeStep(engine, pending);
    const std::span<const int> next = engine.step(step);
    chosen.insert(chosen.end(), next.begin(), next.end());

    const int rows = step.back().outputCount();
    if (lastLogits && rows > 0 && step.back().sequence == requests.back().sequence) {
      std::vector<float> logits(static_cast<size_t>(rows) * engine.plan().vocabulary);
      engine.readLogits(static_cast<int>(next.size()) - rows, logits);
      lastLogits(logits);
    }
  }
  return chosen;
}

void generate(Engine &engine, std::span<const int> prompt, const GenerationOptions &options,
              const std::function<void(int)> &emit) {
  const std::vector<int> &endTokens = engine.plan().endTokens;
  Sequence sequence;
  Request request = {&sequence, prompt};
  int token = 0;
  for (int made = 0; made < options.maxTokens; ++made) {
    token = runRequests(engine, {&request, 1}).front();
    emit(token);
    if (!options.ignoreEnd && std::ranges::find(endTokens, token) != endTokens.end())
      break;
    request.tokens = {&token, 1};
  }
  engine.truncate(sequence, 0);
}

void scoreTokens(Engine &engine, std::span<const int> tokens, int prefill, int batch, const LogitsSink &sink) {
  std::mt19937 random(batch);
  std::vector<Sequence> sequences(batch);
  for (size_t done = 0; done < tokens.size();) {
    const int count = done == 0 ? std::max(prefill, 1) : 1;
    std::vector<std::vector<int>> fillers(batch - 1);
    std::vector<Request> requests;
    for (int i = 0; i + 1 < batch; ++i) {
      fillers[i] = randomTokens(engine.plan(), std::uniform_int_distribution(1, count)(random), random);
      requests.push_back({&sequences[i], fillers[i]});
    }
    requests.push_back({&sequences.back(), tokens.subspan(done, count), Outputs::All});
    runRequests(engine, requests, sink);
    done += count;
  }
  for (Sequence &sequence : sequences)
    engine.truncate(sequence, 0);
}

std::vector<int> randomTokens(const Plan &plan, int count, std::mt19937 &random) {
  std::vector<int> tokens(count);
  std::ranges::generate(tokens, [&] { return std::uniform_int_distribution(0, plan.vocabulary - 1)(random); });
  return tokens;
}

} // namespace mlac
