#include "runtime/schedule/Roster.h"

#include <algorithm>
#include <climits>
#include <ranges>

namespace mlac {
namespace {

/// The most that a task lacks on its way through its known tokens.
PageCounts promisedTo(const Task &task, const CacheManager &cache, int stepTokens) {
  return cache.mostMissingPages(task.lease, task.length() + task.pending(), stepTokens);
}

template <class Visit> void forEachPage(const Task &task, const Visit &visit) {
  for (size_t group = 0; group < kMaxCacheGroups; ++group)
    for (const int page : task.lease.sequence.tables[group].pages)
      visit(group, page);
}

/// The pages that a task has or is promised. One that several hold counts in equal parts.
double claimOf(const Task &task, const CacheManager &cache, int stepTokens) {
  double pages = promisedTo(task, cache, stepTokens).total();
  forEachPage(task, [&](size_t group, int page) { pages += 1.0 / cache.holders(group, page); });
  return pages;
}

/// What one submission has running.
struct Share {
  struct Part {
    const Task *task;
    double pages;
  };

  const Task &yieldYoungest() {
    const Part youngest = parts.back();
    parts.pop_back();
    pages -= youngest.pages;
    return *youngest.task;
  }

  std::vector<Part> parts; ///< the oldest first
  double pages = 0;
};

/// A copy of who holds what, on which preemptions can be tried out.
class Shares {
public:
  Shares(const std::list<Task> &running, const CacheManager &cache, int stepTokens) {
    for (const Task &task : running) {
      Share &share = of(*task.submission);
      share.pages += share.parts.emplace_back(Share::Part{&task, claimOf(task, cache, stepTokens)}).pages;
    }
  }

  Share &of(const Submission &submission) { return byNumber[submission.number]; }

  // These two pass over a submission that is down to one task.
  Share *withMostPlaces() {
    return largest([](const Share &share) { return share.parts.size(); });
  }
  Share *withMostPages() { return largest(std::mem_fn(&Share::pages)); }

  /// The last in line that has a task, if it stands behind `number`.
  Share *lastBehind(int64_t number) {
    for (auto &[other, share] : std::views::reverse(byNumber))
      if (other > number && !share.parts.empty())
        return &share;
    return nullptr;
  }

private:
  template <class Measure> Share *largest(const Measure &measure) {
    Share *found = nullptr;
    for (auto &[number, share] : byNumber)
      if (share.parts.size() > 1 && (!found || measure(share) >= measure(*found)))
        found = &share;
    return found;
  }

  std::map<int64_t, Share> byNumber;
};

} // namespace

PageCounts Roster::promiseOf(const Task &task) const { return promisedTo(task, cache, stepTokens); }

void Roster::add(std::list<Task> &tasks) {
  while (!tasks.empty()) {
    Submission &submission = line[++clock];
    submission.number = clock;
    const std::shared_ptr<Mailbox> mailbox = tasks.front().mailbox;
    for (; !tasks.empty() && tasks.front().mailbox == mailbox; ++unfinished) {
      tasks.front().submission = &submission;
      submission.waiting.splice(submission.waiting.end(), tasks, tasks.begin());
    }
    mayAdmit = true;
  }
}

void Roster::admit(const std::function<void(Task &)> &onStart) {
  if (!mayAdmit || waitingCount() == 0)
    return;
  mayAdmit = false;
  refusedPages = INT_MAX;
  promisedPages = {};
  for (const Task &task : started)
    promisedPages += promiseOf(task);
  if (startFirstTasks(onStart))
    startFurtherTasks(onStart);
}

/// Returns whether every submission now has a task running.
bool Roster::startFirstTasks(const std::function<void(Task &)> &onStart) {
  bool allRun = true;
  for (auto &[number, submission] : line) {
    if (submission.running > 0)
      continue;
    if (!hasPlaceFor(submission))
      return false;
    // A task that passes a larger one may have to yield to it, and its work should be lost only once.
    if (!allRun && submission.waiting.front().wasPreempted)
      continue;
    allRun &= start(submission, onStart);
  }
  return allRun;
}

void Roster::startFurtherTasks(const std::function<void(Task &)> &onStart) {
  // One submission leaves an eighth of the places empty, so that a newcomer seldom has to preempt.
  const auto isServed = [&](const Submission *submission) {
    return submission->waiting.empty() || submission->running >= places - places / 8;
  };
  std::vector<Submission *> wanting;
  for (auto &[number, submission] : line)
    if (!isServed(&submission))
      wanting.push_back(&submission);
  // One that preempts is the last for this step. So shares even out gently, and nobody takes back what was just taken.
  for (const int64_t before = preempted; !wanting.empty() && preempted == before;) {
    const auto fewest = std::ranges::min_element(wanting, {}, &Submission::running);
    if (!hasPlaceFor(**fewest))
      return;
    if (!start(**fewest, onStart) || isServed(*fewest))
      wanting.erase(fewest);
  }
}

/// Whether a place is empty, or could be taken from a submission that would still have no fewer.
bool Roster::hasPlaceFor(const Submission &entrant) const {
  return runningCount() < places ||
         std::ranges::any_of(started, [&](const Task &task) { return task.submission->running > entrant.running + 1; });
}

/// A task starts when there are pages for all of its known tokens, beyond those that the running ones will need.
bool Roster::start(Submission &entrant, const std::function<void(Task &)> &onStart) {
  Task &task = entrant.waiting.front();
  if (cache.mostMissingPages(task.lease, task.size(), stepTokens).total() >= refusedPages)
    return false;
  task.unpack();
  cache.share(task.lease, task.shareable());
  const PageCounts pages = promiseOf(task);
  if ((runningCount() == places || (promisedPages + pages).exceeds(cache.availablePages())) &&
      !makeRoomFor(task, pages)) {
    refusedPages = pages.total();
    cache.release(task.lease);
    task.pack();
    return false;
  }
  promisedPages += pages;
  if (entrant.running++ == 0)
    endPromptTurn(entrant);
  started.splice(started.end(), entrant.waiting, entrant.waiting.begin());
  onStart(task);
  return true;
}

/// Preempts for a place and for `pages`. Where too few tasks would have to yield to this one, it preempts none.
bool Roster::makeRoomFor(const Task &task, const PageCounts &pages) {
  const Submission &entrant = *task.submission;
  Shares shares(started, cache, stepTokens);
  const double claim = shares.of(entrant).pages + claimOf(task, cache, stepTokens);
  const PageCounts needed = promisedPages + pages;
  PageCounts room = cache.availablePages();
  std::vector<const Task *> victims;
  std::map<std::pair<size_t, int>, int> leavers; // of each page
  const auto takeFrom = [&](Share &share) {
    const Task &victim = *victims.emplace_back(&share.yieldYoungest());
    room += promiseOf(victim);
    forEachPage(victim, [&](size_t group, int page) {
      room[group] += ++leavers[{group, page}] == cache.holders(group, page) ? 1 : 0;
    });
  };

  if (runningCount() == places)
    takeFrom(*shares.withMostPlaces());
  while (needed.exceeds(room)) {
    Share *share = shares.withMostPages();
    if (!share && entrant.running == 0)
      share = shares.lastBehind(entrant.number);
    if (!share)
      return false;
    takeFrom(*share);
    // The loser must keep as much as the winner gets, or it would take the pages back.
    if (entrant.running > 0 && share->pages < claim)
      return false;
  }
  for (const Task *victim : victims) {
    promisedPages -= promiseOf(*victim);
    preempt(*victim);
  }
  return true;
}

void Roster::providePages() {
  const auto missingFor = [&](const Task &task) {
    return cache.missingPages(task.lease, task.length() + task.stepTokens);
  };
  PageCounts missing;
  for (const Task &task : started)
    missing += missingFor(task);
  if (missing.exceeds(cache.availablePages())) {
    Shares shares(started, cache, stepTokens);
    while (missing.exceeds(cache.availablePages())) {
      Share *const richest = shares.withMostPages();
      const Task &victim = (richest ? richest : shares.lastBehind(0))->yieldYoungest();
      missing -= missingFor(victim);
      preempt(victim);
    }
  }
  for (Task &task : started)
    cache.grow(task.lease, task.length() + task.stepTokens);
}

/// Its full pages stay listed, so it resumes from those that have not been evicted by then.
void Roster::preempt(const Task &victim) {
  const auto task = std::ranges::find(started, &victim, [](const Task &each) { return &each; });
  Submission &submission = *task->submission;
  cache.release(task->lease);
  task->pack();
  task->wasPreempted = mayAdmit = true;
  --submission.running;
  submission.waiting.splice(submission.waiting.begin(), started, task);
  ++preempted;
}

void Roster::dropFinished() {
  unfinished -= static_cast<int>(started.remove_if([&](const Task &task) {
    if (!task.isFinished)
      return false;
    mayAdmit = true;
    // A submission that has had its turn goes to the end of the line.
    if (Submission &submission = *task.submission; --submission.running == 0) {
      auto entry = line.extract(submission.number);
      entry.key() = submission.number = ++clock;
      if (!submission.waiting.empty())
        line.insert(std::move(entry));
    }
    return true;
  }));
}

void Roster::review(const std::function<void(Task &)> &mayFinish) {
  std::ranges::for_each(started, mayFinish);
  for (auto &[number, submission] : line) {
    std::ranges::for_each(submission.waiting, mayFinish);
    unfinished -= static_cast<int>(submission.waiting.remove_if(std::mem_fn(&Task::isFinished)));
  }
  dropFinished();
  std::erase_if(line, [](const auto &entry) { return entry.second.running == 0 && entry.second.waiting.empty(); });
  mayAdmit = true;
}

} // namespace mlac
