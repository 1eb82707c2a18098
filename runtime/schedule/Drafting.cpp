#include "runtime/schedule/Drafting.h"

#include <numeric>
#include <utility>

namespace mlac {
namespace {

/// The last guess's row gives one more token, which must be within `maxTokens` too, and so within the context.
int mostGuessesOf(const Task &task) { return task.job.maxTokens - task.generated - 1; }

/// Whoever reads the logits of a job, or dictates its tokens, wants a row for each.
bool mayGuess(const Task &task) { return !task.job.onLogits && task.job.script.empty() && mostGuessesOf(task) > 0; }

std::span<const int> scriptedGuessesOf(const Task &task) {
  const std::span<const int> script = task.job.script;
  const std::span<const int> rest = script.subspan(std::min<size_t>(task.generated, script.size()));
  return rest.first(std::min<size_t>(rest.size(), std::min(task.job.scriptStride - 1, mostGuessesOf(task))));
}

/// Nothing follows an end token, and a token that the constraint forbids is never chosen.
std::span<const int> possibleStartOf(std::span<const int> guesses, Task &task) {
  const auto end = std::ranges::find_first_of(guesses, task.job.endTokens);
  return guesses.first(task.sampler().countAllowed({guesses.begin(), end}));
}

DraftLayer draftLayerOf(Executor &executor) {
  ExecutorLimits limits = executor.limits();
  if (!limits.hasDraftLayer)
    return {};
  return {[&executor](std::span<const Append> appends) { return executor.draft(appends); }, std::move(limits.groups)};
}

} // namespace

Drafting::Drafting(const SchedulerOptions &options, Executor &executor)
    : options(options.drafts), sharesPages(options.sharePrefixes),
      drafter(Drafter::make(options.drafts, draftLayerOf(executor))) {}

void Drafting::noteStep(Task &task, int append, int standing) {
  // Even where the task will not guess, another may come to read its rows.
  if (!drafter || !drafter->followsSteps() || !(sharesPages || task.job.kept || mayGuess(task)))
    return;
  stepped.push_back({task.lease.sequence, append, standing});
  steppers.push_back(&task);
}

void Drafting::followStep(std::list<Task> &running, const ExecutorLimits &limits) {
  if (stepped.empty())
    return;
  std::vector<SteppedSequence> sequences = std::exchange(stepped, {});
  const std::vector<Task *> tasks = std::exchange(steppers, {});
  int decodes = 0;
  bool hasPrompts = false;
  for (const Task &task : running) {
    decodes += task.isFinished ? 0 : 1;
    hasPrompts |= !task.isFinished && !task.isDecoding();
  }
  const DraftStakes stakes = DraftStakes::of(options, std::max(decodes, 1), limits.tokenCost);
  const bool nextStepGuesses = !hasPrompts && stakes.canBeMet();
  for (size_t index = 0; index < tasks.size(); ++index) {
    Task &task = *tasks[index];
    sequences[index].tokens = task.tokens;
    sequences[index].memory = &task.draftMemory;
    if (nextStepGuesses && !task.isFinished && mayGuess(task))
      sequences[index].most = std::min(options.tokens, mostGuessesOf(task));
  }
  drafter->follow(sequences, stakes);
}

void Drafting::extend(std::list<Task> &running, const ExecutorLimits &limits, CacheManager &cache) {
  const auto decodes = static_cast<int>(std::ranges::count(running, 1, &Task::stepTokens));
  int room = std::min(limits.stepTokens, limits.stepOutputs) - decodes;
  const auto give = [&](Task &task, std::span<const int> guesses) {
    int count = std::min(static_cast<int>(guesses.size()), room);
    while (count > 0 && cache.missingPages(task.lease, task.size() + count).exceeds(cache.availablePages()))
      --count;
    if (count <= 0)
      return;
    cache.grow(task.lease, task.size() + count);
    task.draft = {task.tokens.back()};
    task.draft.insert(task.draft.end(), guesses.begin(), guesses.begin() + count);
    task.stepTokens += count;
    room -= count;
  };

  const DraftStakes stakes = DraftStakes::of(options, decodes, limits.tokenCost);
  requests.clear();
  askers.clear();
  for (Task &task : running) {
    if (task.stepTokens != 1)
      continue;
    if (task.job.scriptStride > 1) {
      give(task, scriptedGuessesOf(task));
    } else if (drafter && stakes.canBeMet() && room > 0 && mayGuess(task)) {
      requests.push_back(
          {task.tokens, &task.lease.sequence, &task.draftMemory, std::min(options.tokens, mostGuessesOf(task))});
      askers.push_back(&task);
    }
  }
  if (!requests.empty())
    drafter->propose(requests, stakes);
  // A GPU's batch gives up its recorded graph for any guess, and perhaps its program. A few guesses do not repay that.
  const size_t guesses = std::transform_reduce(requests.begin(), requests.end(), size_t{0}, std::plus(),
                                               [](const DraftRequest &request) { return request.guesses.size(); });
  if (limits.overlaps && options.source == DraftOptions::Source::Auto && std::cmp_less(guesses, decodes))
    return;
  for (size_t index = 0; index < requests.size(); ++index)
    if (!requests[index].guesses.empty())
      give(*askers[index], possibleStartOf(requests[index].guesses, *askers[index]));
}

} // namespace mlac
