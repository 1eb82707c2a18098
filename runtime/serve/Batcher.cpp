#include "runtime/serve/Batcher.h"

#include <algorithm>

namespace mlac {
namespace {

/// Each scored row costs the host a pass over the vocabulary, which the streams wait for.
constexpr int kBusyScoredRows = 64;

} // namespace

Batcher::Batcher(Executor &executor, const SchedulerOptions &options)
    : executor(executor), limits(executor.limits()),
      maxRunning(std::min({options.maxRunning, limits.stepTokens, limits.stepOutputs})),
      sharePrefixes(options.sharePrefixes), cache(static_cast<int>(limits.capacity.cacheTokens / kPageTokens)) {}

void Batcher::add(std::list<Task> &tasks) {
  for (Task &task : tasks)
    if (task.isComplete())
      finish(task, FinishReason::Length);
  std::erase_if(tasks, std::mem_fn(&Task::isFinished));
  waiting.splice(waiting.end(), tasks);
  mayAdmit = true;
}

void Batcher::endCancelled() {
  for (std::list<Task> *tasks : {&running, &waiting}) {
    for (Task &task : *tasks)
      if (task.mailbox->isCancelled())
        finish(task, FinishReason::Cancelled);
    std::erase_if(*tasks, std::mem_fn(&Task::isFinished));
  }
}

void Batcher::endAll(FinishReason reason, const std::string &failure) {
  running.splice(running.end(), waiting);
  for (Task &task : running)
    if (!task.isFinished)
      finish(task, reason, failure);
  running.clear();
}

void Batcher::step(const std::function<void()> &meanwhile) {
  admit();
  shareOutStep();
  providePages();
  buildRequests();
  // A step of decodes is launched in microseconds. Any other would keep the last step's events waiting.
  const bool overlaps = limits.overlaps && chunks.empty() && !requests.empty();
  if (!overlaps)
    meanwhile();
  if (requests.empty())
    return;
  executor.start(requests);
  if (overlaps)
    meanwhile();
  executor.finish(rows);
  ++totals.steps;
  collectResults();
}

/// A task starts when there are pages for all of its known tokens, beyond those that the running ones will need.
void Batcher::admit() {
  if (!mayAdmit || waiting.empty())
    return;
  int promised = 0;
  for (const Task &task : running)
    promised += task.missingPages(task.pending());
  mayAdmit = false;
  for (auto next = waiting.begin(); next != waiting.end() && std::ssize(running) < maxRunning;) {
    Task &task = *next;
    const auto isSibling = [&](const Task &other) { return other.mailbox == task.mailbox; };
    // One submitter leaves an eighth of the places to others.
    if (std::ranges::count_if(running, isSibling) >= maxRunning - maxRunning / 8) {
      next = std::find_if_not(next, waiting.end(), isSibling);
      continue;
    }
    cache.share(task.lease, task.shareable());
    promised += task.missingPages(task.pending());
    if (promised > cache.availablePages()) {
      cache.release(task.lease);
      return;
    }
    totals.promptTokens += task.wasPreempted ? 0 : task.promptLength;
    countReuse(task, task.length());
    running.splice(running.end(), waiting, next++);
  }
}

/// Other tasks may have listed more of its prefix since it started.
void Batcher::reusePages(Task &task) {
  const int before = task.length();
  cache.share(task.lease, task.shareable());
  if (!task.isScoring())
    cache.claimLastPage(task.lease, task.tokens);
  countReuse(task, task.length() - before);
  mayAdmit |= task.length() > before;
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
  for (Task &task : running) {
    if (!task.isDecoding())
      reusePages(task);
    task.stepTokens = task.isDecoding() ? 1 : 0;
    decodes += task.stepTokens;
    isBusy |= task.generated() > 0 && task.isDecoding();
  }
  chunks.clear();
  if (decodes == std::ssize(running))
    return;

  int tokenRoom = limits.stepTokens - decodes;
  int outputRoom = limits.stepOutputs - decodes;
  int scoreRoom = isBusy ? kBusyScoredRows : outputRoom;
  if (isBusy)
    tokenRoom = std::min(tokenRoom, std::max({limits.busyStepTokens - decodes, limits.busyStepTokens / 2, 1}));
  const auto giveChunk = [&](Task &task, int most) {
    if (task.stepTokens > 0 || tokenRoom == 0 || outputRoom == 0 || awaitsPage(task))
      return;
    task.stepTokens = std::min({task.pending(), most, task.isScoring() ? std::min(outputRoom, scoreRoom) : tokenRoom});
    if (task.stepTokens == 0)
      return;
    tokenRoom -= task.stepTokens;
    outputRoom -= task.isScoring() ? task.stepTokens : 1;
    scoreRoom -= task.isScoring() ? task.stepTokens : 0;
    chunks.push_back(&task);
  };
  // Short prompts may pass a long one, but they leave it half of the room.
  const int keptTokens = (tokenRoom + 1) / 2;
  const int keptOutputs = (outputRoom + 1) / 2;
  for (Task &task : running)
    if (!task.isScoring() && task.pending() <= tokenRoom - keptTokens && outputRoom > keptOutputs)
      giveChunk(task, tokenRoom);
  if (Task *passer = findMuchShorterPrompt(); passer && outputRoom > keptOutputs)
    giveChunk(*passer, tokenRoom - keptTokens);
  for (Task &task : running)
    giveChunk(task, tokenRoom);
}

/// The shortest prompt that has no chunk yet, if it has under half as much left as the oldest.
Task *Batcher::findMuchShorterPrompt() {
  const Task *oldest = nullptr;
  Task *shortest = nullptr;
  for (Task &task : running) {
    if (task.stepTokens > 0)
      continue;
    if (!oldest)
      oldest = &task;
    else if (!task.isScoring() && 2 * task.pending() < oldest->pending() &&
             (!shortest || task.pending() < shortest->pending()))
      shortest = &task;
  }
  return shortest;
}

/// Whether another task in this step works on the very page that this one needs next, so that it can share it soon.
bool Batcher::awaitsPage(const Task &task) const {
  const int start = task.length();
  if (!sharePrefixes || start % kPageTokens != 0 || std::ssize(task.shareable()) < start + kPageTokens)
    return false;
  const auto nextPage = [&](const Task &of) { return std::span(of.tokens).subspan(start, kPageTokens); };
  return std::ranges::any_of(chunks, [&](const Task *other) {
    return other->lease.prefix == task.lease.prefix && other->length() + other->pending() >= start + kPageTokens &&
           std::ranges::equal(nextPage(*other), nextPage(task));
  });
}

void Batcher::providePages() {
  for (auto task = running.begin(); task != running.end(); ++task) {
    while (task->missingPages(task->stepTokens) > cache.availablePages()) {
      const bool isYoungest = std::next(task) == running.end();
      preemptYoungest();
      if (isYoungest)
        return;
    }
    cache.grow(task->lease, task->length() + task->stepTokens);
  }
}

/// Its full pages stay listed, so it resumes from those that have not been evicted by then.
void Batcher::preemptYoungest() {
  Task &task = running.back();
  cache.release(task.lease);
  task.wasPreempted = true;
  waiting.splice(waiting.begin(), running, std::prev(running.end()));
  mayAdmit = true;
  ++totals.preemptions;
}

void Batcher::buildRequests() {
  requests.clear();
  rows.clear();
  for (Task &task : running) {
    if (task.stepTokens == 0)
      continue;
    Request &request = requests.emplace_back(
        Request{&task.lease.sequence, std::span(task.tokens).subspan(task.length(), task.stepTokens), Outputs::None});
    if (task.isScoring()) {
      request.outputs = Outputs::All;
      // The row of the token at position p scores the token at p + 1. A task that was preempted has scored some.
      for (int position = task.length(); position < task.length() + task.stepTokens; ++position)
        rows.push_back({.token = task.tokens[position + 1],
                        .topCount = position < task.scored ? std::nullopt : task.job.promptLogprobs});
    } else if (task.stepTokens == task.pending()) {
      request.outputs = Outputs::Last;
      request.draw = task.sampler.draw();
      rows.push_back({.sampler = &task.sampler, .topCount = task.job.logprobs});
    }
  }
}

void Batcher::collectResults() {
  auto request = requests.begin();
  auto row = rows.begin();
  for (Task &task : running) {
    if (task.stepTokens == 0)
      continue;
    if (sharePrefixes)
      cache.publish(task.lease, task.tokens);
    for (const auto end = row + request++->outputCount(); row != end; ++row) {
      if (row->sampler) {
        collectToken(task, *row);
      } else if (row->topCount) {
        emit(task, {.kind = Event::Kind::PromptToken, .token = row->token, .logprobs = std::move(row->logprobs)});
        ++task.scored;
      }
    }
    if (!task.isFinished && task.isComplete())
      finish(task, FinishReason::Length);
  }
  std::erase_if(running, std::mem_fn(&Task::isFinished));
  mayAdmit |= !chunks.empty(); // new pages may be the prefix of the first in line
}

void Batcher::collectToken(Task &task, OutputRow &row) {
  const Job &job = task.job;
  const int token = row.token;
  emit(task, {.kind = Event::Kind::Token, .token = token, .logprobs = std::move(row.logprobs)});
  task.tokens.push_back(token);
  ++totals.generatedTokens;

  try {
    if (std::ranges::find(job.endTokens, token) != job.endTokens.end())
      finish(task, FinishReason::EndToken);
    else if (job.stopsAfter && job.stopsAfter(token))
      finish(task, FinishReason::Stopped);
  } catch (const std::exception &error) {
    finish(task, FinishReason::Failed, error.what());
  }
}

void Batcher::emit(const Task &task, Event event) {
  event.job = task.index;
  if (task.mailbox->stage(std::move(event)))
    undelivered.push_back(task.mailbox);
}

void Batcher::finish(Task &task, FinishReason reason, std::string failure) {
  cache.release(task.lease);
  task.isFinished = mayAdmit = true;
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
  now.running = static_cast<int>(running.size());
  now.waiting = static_cast<int>(waiting.size());
  now.usedPages = cache.usedPages();
  now.cachedPages = cache.cachedPages();
  now.freePages = cache.freePages();
  return now;
}

} // namespace mlac
