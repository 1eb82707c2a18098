#include "runtime/schedule/Batcher.h"

#include "support/Parallel.h"

#include <algorithm>
#include <unordered_map>

namespace mlac {
namespace {

/// Each scored row costs the host a pass over the vocabulary, which the streams wait for.
constexpr int kBusyScoredRows = 64;
/// Starting a thread takes about as long as one mask.
constexpr int kMasksForThread = 6;

/// A task, and how many of its submission's come before it.
struct Turn {
  int round;
  Task *task;
};

/// The tasks that decode, or the others: each submission's oldest, then each one's second, and so on.
std::vector<Turn> inTurns(std::list<Task> &running, bool decoding) {
  std::vector<Turn> turns;
  std::unordered_map<const Submission *, int> rounds;
  for (Task &task : running)
    if (task.isDecoding() == decoding)
      turns.push_back({rounds[task.submission]++, &task});
  std::ranges::sort(turns, {},
                    [](const Turn &turn) { return std::pair(turn.round, turn.task->submission->promptTurn); });
  return turns;
}

/// The shortest prompt that has no chunk yet, if it has under half as much left as the first such.
Task *findMuchShorterPrompt(std::span<const Turn> prompts) {
  const Task *first = nullptr;
  Task *shortest = nullptr;
  for (const auto &[round, task] : prompts) {
    if (task->stepTokens > 0)
      continue;
    if (!first)
      first = task;
    else if (2 * task->pending() < first->pending() && (!shortest || task->pending() < shortest->pending()))
      shortest = task;
  }
  return shortest;
}

/// What is left of a step.
struct Room {
  int tokens, outputs, scoredRows;

  Room half() const { return {tokens / 2, outputs / 2, scoredRows / 2}; }
  /// The longest chunk of that task's prompt that fits.
  int fit(const Task &task) const {
    if (outputs == 0)
      return 0;
    return std::min({task.longestChunk(), tokens, task.wantsAllRows() ? std::min(outputs, scoredRows) : tokens});
  }
  void take(const Task &task) {
    tokens -= task.stepTokens;
    outputs -= task.wantsAllRows() ? task.stepTokens : 1;
    scoredRows -= task.wantsAllRows() ? task.stepTokens : 0;
  }
};

} // namespace

Batcher::Batcher(Executor &executor, const SchedulerOptions &options)
    : executor(executor), limits(executor.limits()), maxRunning(options.maxRunning),
      sharePrefixes(options.sharePrefixes), cache(limits.groups, limits.pages), roster(cache),
      drafting(options, executor) {
  limitRoster();
}

void Batcher::followResize(std::vector<Lease *> leases) {
  limits = executor.limits();
  roster.review([&](Task &task) { leases.push_back(&task.lease); });
  cache.resize(limits.pages, leases);
  limitRoster();
}

void Batcher::limitRoster() {
  roster.setLimits(std::min({maxRunning, limits.stepTokens, limits.stepOutputs}), limits.stepTokens);
}

void Batcher::add(std::list<Task> &tasks) {
  for (Task &task : tasks) {
    if (task.job.kept)
      resumeKept(task);
    if (task.isComplete())
      finish(task, FinishReason::Length);
  }
  std::erase_if(tasks, std::mem_fn(&Task::isFinished));
  roster.add(tasks);
}

void Batcher::endCancelled() {
  roster.review([&](Task &task) {
    if (task.mailbox->isCancelled())
      finish(task, FinishReason::Cancelled);
  });
}

void Batcher::endAll(FinishReason reason, const std::string &failure) {
  roster.review([&](Task &task) {
    if (!task.isFinished)
      finish(task, reason, failure);
  });
}

void Batcher::step(const std::function<void()> &meanwhile) {
  // A first token must not wait for this step's preparation, which may search a long prompt or record a graph.
  const bool followsPrompts = lastStepHadPrompts();
  if (followsPrompts)
    meanwhile();
  roster.admit([&](Task &task) {
    totals.promptTokens += task.wasPreempted ? 0 : task.promptLength;
    countReuse(task, task.length());
  });
  shareOutStep();
  roster.providePages();
  if (chunks.empty())
    drafting.extend(roster.running(), limits, cache);
  buildAppends();
  // A step of decodes is launched in microseconds. Any other would keep the last step's events waiting.
  const bool overlaps = limits.overlaps && chunks.empty() && !appends.empty();
  if (!overlaps && !followsPrompts)
    meanwhile();
  if (appends.empty())
    return;
  executor.start(appends);
  if (overlaps && !followsPrompts)
    meanwhile();
  adjustRows();
  standing.resize(appends.size());
  executor.finish(rows, standing);
  ++totals.steps;
  collectResults();
}

void Batcher::resumeKept(Task &task) {
  KeptSequence &kept = *task.job.kept;
  const int64_t common = std::ranges::mismatch(task.job.prompt, kept.tokens).in1 - task.job.prompt.begin();
  cache.shorten(kept.lease, std::min(static_cast<int>(common), task.reusable()));
  kept.tokens.assign(task.job.prompt.begin(), task.job.prompt.end());
  std::swap(task.lease, kept.lease);
}

/// Other tasks may have listed more of its prefix since it started.
void Batcher::reusePages(Task &task) {
  const int before = task.length();
  cache.share(task.lease, task.shareable());
  if (task.reusable() == task.size() - 1 && !task.isScoring())
    cache.claimLastPage(task.lease, task.tokens);
  countReuse(task, task.length() - before);
  if (task.length() > before)
    roster.reconsider();
}

void Batcher::countReuse(Task &task, int tokens) {
  if (task.wasPreempted)
    return;
  task.cachedTokens += tokens;
  totals.cachedPromptTokens += tokens;
}

/// Each decoding task gets its token, and prompts share the rest of the step.
void Batcher::shareOutStep() {
  int decodes = 0;
  bool isBusy = false;
  for (Task &task : roster.running()) {
    if (!task.isDecoding())
      reusePages(task);
    task.stepTokens = task.isDecoding() ? 1 : 0;
    task.draft.clear();
    decodes += task.stepTokens;
    isBusy |= task.generated > 0 && task.isDecoding();
  }
  chunks.clear();
  if (decodes < roster.runningCount())
    shareOutChunks(leaveRoomForPrompts(decodes), isBusy);
}

/// Where decodes would fill the step, the submissions with the most of them let some sit it out. Returns the rest.
int Batcher::leaveRoomForPrompts(int decodes) {
  int tokens = 0;
  int rows = 0;
  for (const Task &task : roster.running()) {
    if (task.isDecoding())
      continue;
    tokens = std::min({tokens + task.pending(), limits.busyStepTokens / 2, limits.stepTokens / 2});
    rows = std::min({rows + (task.wantsAllRows() ? task.pending() : 1), kBusyScoredRows / 2, limits.stepOutputs / 2});
  }
  const int most = std::min(limits.stepTokens - tokens, limits.stepOutputs - rows);
  if (decodes <= most)
    return decodes;
  const std::vector<Turn> turns = inTurns(roster.running(), /*decoding=*/true);
  while (decodes > most && turns[decodes - 1].round > 0)
    turns[--decodes].task->stepTokens = 0;
  return decodes;
}

void Batcher::shareOutChunks(int decodes, bool isBusy) {
  Room room = {limits.stepTokens - decodes, limits.stepOutputs - decodes, limits.stepOutputs - decodes};
  if (isBusy) {
    room.tokens = std::min(room.tokens, std::max({limits.busyStepTokens - decodes, limits.busyStepTokens / 2, 1}));
    room.scoredRows = std::min(room.scoredRows, kBusyScoredRows);
  }
  const auto giveChunk = [&](Task &task, int tokens) {
    if (task.stepTokens > 0 || tokens == 0 || awaitsPage(task))
      return false;
    task.stepTokens = tokens;
    room.take(task);
    chunks.push_back(&task);
    if (tokens == task.pending())
      roster.endPromptTurn(*task.submission);
    return true;
  };

  const std::vector<Turn> prompts = inTurns(roster.running(), /*decoding=*/false);
  // Short prompts may pass a long one, but they leave it half of the room.
  Room passing = room.half();
  for (const auto &[round, task] : prompts)
    if (passing.fit(*task) == task->pending() && giveChunk(*task, task->pending()))
      passing.take(*task);
  if (Task *passer = findMuchShorterPrompt(prompts))
    giveChunk(*passer, passing.fit(*passer));
  for (const auto &[round, task] : prompts)
    giveChunk(*task, room.fit(*task));
}

/// Whether another task in this step works on the very page that this one needs next, so that it can share it soon.
bool Batcher::awaitsPage(const Task &task) const {
  const int start = task.length();
  if (!sharePrefixes || start % kPageTokens != 0 || std::ssize(task.shareable()) < start + kPageTokens)
    return false;
  const auto nextPage = [&](const Task &of) { return std::span(of.tokens).subspan(start, kPageTokens); };
  return std::ranges::any_of(chunks, [&](const Task *other) {
    return other->lease.prefix == task.lease.prefix && other->lease.salt == task.lease.salt &&
           other->length() + other->pending() >= start + kPageTokens &&
           std::ranges::equal(nextPage(*other), nextPage(task));
  });
}

void Batcher::buildAppends() {
  appends.clear();
  rows.clear();
  adjusted.clear();
  for (Task &task : roster.running()) {
    if (task.stepTokens == 0)
      continue;
    if (!task.draft.empty()) {
      rows.resize(rows.size() + task.draft.size());
      addChoosingRows(task, appends.emplace_back(Append{&task.lease.sequence, task.draft, Outputs::All}));
      continue;
    }
    Append &append = appends.emplace_back(
        Append{&task.lease.sequence, std::span(task.tokens).subspan(task.length(), task.stepTokens), Outputs::None});
    if (task.isScoring()) {
      append.outputs = Outputs::All;
      // The row of the token at position p scores the token at p + 1. A task that was preempted has scored some.
      for (int position = task.length(); position < task.length() + task.stepTokens; ++position)
        rows.push_back({.token = task.tokens[position + 1],
                        .topCount = position < task.scored ? std::nullopt : task.job.promptLogprobs});
      continue;
    }
    const bool chooses = task.stepTokens == task.pending();
    const bool givesLogits = task.job.onLogits && task.length() + task.stepTokens > task.nextLogits;
    append.outputs = task.wantsAllRows() ? Outputs::All : chooses ? Outputs::Last : Outputs::None;
    rows.resize(rows.size() + append.outputCount(), {.sink = givesLogits ? &task.job.onLogits : nullptr});
    if (chooses)
      addChoosingRows(task, append);
  }
}

/// The last of the rows so far are the task's own token's, and then one for each guess.
void Batcher::addChoosingRows(Task &task, Append &append) {
  const Sampler &sampler = task.sampler();
  const int count = std::max(static_cast<int>(task.draft.size()), 1);
  const size_t first = rows.size() - count;
  task.draws.clear();
  for (int ahead = 0; ahead < count; ++ahead) {
    OutputRow &row = rows[first + ahead];
    row.draw = task.draws.emplace_back(sampler.draw(ahead));
    row.topCount = task.job.logprobs;
    if (ahead + 1 < count && task.job.script.empty())
      row.guess = task.draft[ahead + 1];
  }
  if (sampler.adjusts())
    adjusted.push_back({&task, first});
  else
    append.draws = task.draws;
}

/// A GPU runs the model meanwhile. A constraint that throws fails its own task alone.
void Batcher::adjustRows() {
  if (adjusted.empty())
    return;
  size_t masks = 0;
  for (const Adjusted &each : adjusted)
    masks += each.task->job.constraint ? each.task->draws.size() : 0;
  const int threads = std::clamp(static_cast<int>(masks) / kMasksForThread, 1, limits.threads);
  parallelFor(std::ssize(adjusted), threads, [&](int64_t index, int) {
    auto &[task, firstRow, failure] = adjusted[index];
    const std::span<const int> guesses = std::span(task->draft).last(task->draws.size() - 1);
    try {
      for (size_t row = firstRow; Adjustment &adjustment : task->sampler().adjustments(limits.vocabulary, guesses))
        rows[row++].adjustment = std::move(adjustment);
    } catch (const std::exception &error) {
      failure = error.what();
    }
  });
}

void Batcher::collectResults() {
  for (const auto &[task, firstRow, failure] : adjusted)
    if (failure)
      finish(*task, FinishReason::Failed, *failure);
  std::span<OutputRow> rest = rows;
  int index = 0;
  for (Task &task : roster.running()) {
    if (task.stepTokens == 0)
      continue;
    const int outputs = appends[index].outputCount();
    if (!task.isFinished)
      collectTask(task, rest.first(outputs), index);
    rest = rest.subspan(outputs);
    ++index;
  }
  drafting.followStep(roster.running(), limits);
  roster.dropFinished();
  if (!chunks.empty())
    roster.reconsider(); // new pages may be the prefix of a task that waits
}

void Batcher::collectTask(Task &task, std::span<OutputRow> outputs, int append) {
  int standingTokens = standing[append];
  std::span<OutputRow> rest =
      outputs.first(std::max<int64_t>(std::ssize(outputs) - task.stepTokens + standingTokens, 0));
  std::optional<Ending> ending;
  bool isFinite = true;
  for (; !rest.empty() && !ending; rest = rest.subspan(1)) {
    isFinite = rest.front().isFinite;
    ending = collectRow(task, rest.front());
  }
  standingTokens -= static_cast<int>(rest.size()); // right guesses may lie behind the token that ends it
  if (!task.draft.empty()) {
    totals.draftedTokens += task.stepTokens - 1;
    totals.acceptedTokens += standingTokens - 1;
  }

  if (isFinite)
    drafting.noteStep(task, append, standingTokens);
  cache.settle(task.lease, standingTokens);
  if (sharePrefixes)
    cache.publish(task.lease, task.tokens); // now, since a task that finishes gives them up
  cache.slide(task.lease);
  // Any of its pages may hold the cause. No kernel reads what a page held before it was dealt out again.
  if (!isFinite)
    cache.withdraw(task.lease);
  if (ending)
    finish(task, ending->reason, std::move(ending->failure));
  else if (task.isComplete())
    finish(task, FinishReason::Length);
}

std::optional<Batcher::Ending> Batcher::collectRow(Task &task, OutputRow &row) {
  task.nextLogits += row.sink ? 1 : 0;
  if (!row.isFinite)
    return Ending{
        FinishReason::Failed,
        "the model's logits are not finite: its values overflowed. Its weights may be damaged, or its config wrong"};
  if (row.draw)
    return collectToken(task, row);
  if (row.topCount) {
    emit(task, {.kind = Event::Kind::PromptToken, .token = row.token, .logprobs = std::move(row.logprobs)});
    ++task.scored;
  }
  return std::nullopt;
}

std::optional<Batcher::Ending> Batcher::collectToken(Task &task, OutputRow &row) {
  const Job &job = task.job;
  const int token = row.token;
  emit(task, {.kind = Event::Kind::Token, .token = token, .logprobs = std::move(row.logprobs)});
  task.tokens.push_back(task.generated < std::ssize(job.script) ? job.script.begin()[task.generated] : token);
  ++task.generated;
  ++totals.generatedTokens;

  try {
    if (job.endTokens.contains(token))
      return Ending{FinishReason::EndToken};
    task.sampler().accept(token);
    if (job.stopsAfter && job.stopsAfter(token))
      return Ending{FinishReason::Stopped};
  } catch (const std::exception &error) {
    return Ending{FinishReason::Failed, error.what()};
  }
  return std::nullopt;
}

void Batcher::emit(const Task &task, Event event) {
  event.job = task.index;
  if (task.mailbox->stage(std::move(event)))
    undelivered.push_back(task.mailbox);
}

void Batcher::finish(Task &task, FinishReason reason, std::string failure) {
  if (!task.job.kept || reason == FinishReason::Failed)
    cache.release(task.lease);
  if (KeptSequence *kept = task.job.kept) {
    kept->tokens.insert(kept->tokens.end(), task.tokens.end() - task.generated, task.tokens.end());
    std::swap(task.lease, kept->lease);
  }
  task.isFinished = true;
  ++(reason == FinishReason::Failed      ? totals.failedJobs
     : reason == FinishReason::Cancelled ? totals.cancelledJobs
                                         : totals.finishedJobs);
  emit(task, {.kind = Event::Kind::Finish,
              .reason = reason,
              .cachedTokens = task.cachedTokens,
              .failure = std::move(failure)});
}

void Batcher::deliver() {
  for (const std::shared_ptr<Mailbox> &mailbox : undelivered)
    mailbox->deliver();
  undelivered.clear();
}

SchedulerCounters Batcher::counters() const {
  SchedulerCounters now = totals;
  now.running = roster.runningCount();
  now.waiting = roster.waitingCount();
  now.preemptions = roster.preemptions();
  now.experts = executor.expertTraffic();
  now.usedPages = cache.usedPages().total();
  now.cachedPages = cache.cachedPages().total();
  now.freePages = cache.freePages().total();
  return now;
}

} // namespace mlac
