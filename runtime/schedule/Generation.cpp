#include "runtime/schedule/Generation.h"

#include "support/Error.h"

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
                    whole || rest.outputs == Outputs::All ? rest.outputs : Outputs::None, whole ? rest.draw : Draw()});
    tokenRoom -= count;
    outputRoom -= step.back().outputCount();
    rest.tokens = rest.tokens.subspan(count);
    pending = pending.subspan(whole ? 1 : 0);
  }
  return step;
}

std::span<const int> runStep(Engine &engine, std::span<const Request> requests) {
  const std::span<const int> choices = engine.step(requests);
  if (std::ranges::find(choices, kNoToken) != choices.end())
    fail("the model's logits are not finite: its values overflowed. Its weights may be damaged, or its config wrong");
  return choices;
}

} // namespace

std::vector<int> runRequests(Engine &engine, std::span<const Request> requests, const LogitsSink &lastLogits) {
  std::vector<Request> remainders(requests.begin(), requests.end());
  std::vector<int> chosen;
  for (std::span<Request> pending = remainders; !pending.empty();) {
    const std::vector<Request> step = takeStep(engine, pending);
    const std::span<const int> next = runStep(engine, step);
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

std::vector<int> advance(Engine &engine, std::span<Sequence> sequences, std::span<const std::span<const int>> tokens,
                         std::span<Sampler> samplers) {
  std::vector<Request> requests;
  requests.reserve(sequences.size());
  for (size_t i = 0; i < sequences.size(); ++i)
    requests.push_back({&sequences[i], tokens[i], Outputs::Last, samplers[i].draw()});
  std::vector<int> chosen;
  for (std::span<Request> pending = requests; !pending.empty();)
    for (int row = 0; const int stepChoice : runStep(engine, takeStep(engine, pending)))
      chosen.push_back(samplers[chosen.size()].choose(engine, row++, stepChoice));
  return chosen;
}

void generate(Engine &engine, Sequence &sequence, std::span<const int> prompt, const GenerationOptions &options,
              const std::function<bool(int)> &emit) {
  options.sampling.check(engine.plan().vocabulary);
  if (sequence.length >= std::ssize(prompt))
    fail("the prompt has no new token to continue from");
  const std::vector<int> &endTokens = engine.plan().endTokens;
  Sampler sampler(options.sampling, prompt);
  std::span<const int> input = prompt.subspan(sequence.length);
  int token = 0;
  for (int made = 0; made < options.maxTokens; ++made) {
    token = advance(engine, {&sequence, 1}, {&input, 1}, {&sampler, 1}).front();
    if (!emit(token) || (!options.ignoreEnd && std::ranges::find(endTokens, token) != endTokens.end()))
      break;
    input = {&token, 1};
  }
}

void generate(Engine &engine, std::span<const int> prompt, const GenerationOptions &options,
              const std::function<void(int)> &emit) {
  Sequence sequence;
  generate(engine, sequence, prompt, options, [&](int token) { return emit(token), true; });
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
