#include "runtime/offload/HostWorker.h"

#include "support/Error.h"

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <utility>

#include <pthread.h>

namespace mlac {

using namespace std::chrono_literals;

namespace {

constexpr auto kTurn = 100ms;

} // namespace

class HostWorker::State {
public:
  State(std::shared_ptr<HandOver> flags, Serve serve) : flags(std::move(flags)), serve(std::move(serve)) {}

  bool hasFailed() const { return std::atomic_ref(flags->hasFailed) != 0; }

  /// With the lock held. The first cause stands.
  void failWith(const std::string &why) {
    if (!hasFailed())
      cause = why;
    std::atomic_ref(flags->hasFailed) = 1;
    news.notify_one();
  }

  void work() {
    std::unique_lock lock(mutex);
    while (true) {
      news.wait(lock, [&] { return !jobs.empty() || hasFailed(); });
      if (hasFailed())
        break;
      const HostJob job = jobs.front();
      lock.unlock();
      const std::string error = attempt(job);
      lock.lock();
      if (!error.empty())
        failWith("the host cannot compute its experts: " + error);
      jobs.pop_front();
      ++finished;
      if (jobs.empty())
        progress.notify_all();
    }
    hasLeft = true;
    progress.notify_all();
  }

  std::mutex mutex; ///< guards all that follows
  std::condition_variable news, progress;
  std::deque<HostJob> jobs;
  int64_t finished = 0;
  bool hasLeft = false;
  std::string cause = "the host's thread for experts has stalled or died, and the GPU has stopped waiting for it";

private:
  /// Between two layers' experts, the GPU takes tens of microseconds. A far longer wait need not keep a core.
  bool awaitTurn() const {
    const auto deadline = std::chrono::steady_clock::now() + 5ms;
    while (std::atomic_ref(flags->isHostsTurn) == 0 && !hasFailed())
      if (std::chrono::steady_clock::now() > deadline)
        std::this_thread::sleep_for(50us);
    return !hasFailed();
  }

  /// Returns what went wrong, if anything.
  std::string attempt(const HostJob &job) const {
    try {
      if (awaitTurn()) {
        serve(job);
        std::atomic_ref(flags->isHostsTurn) = 0;
      }
      return "";
    } catch (const std::exception &error) {
      return error.what();
    }
  }

  std::shared_ptr<HandOver> flags;
  Serve serve;
};

HostWorker::HostWorker(std::shared_ptr<HandOver> flags, Serve serve, std::chrono::milliseconds patience)
    : state(std::make_shared<State>(std::move(flags), std::move(serve))), patience(patience),
      thread([own = state] { own->work(); }) {
  pthread_setname_np(thread.native_handle(), "mlac-experts");
}

HostWorker::~HostWorker() {
  abandon();
  std::unique_lock lock(state->mutex);
  const bool hasLeft = state->progress.wait_for(lock, 10 * kTurn, [&] { return state->hasLeft; });
  lock.unlock();
  hasLeft ? thread.join() : thread.detach();
}

void HostWorker::abandon() {
  const std::scoped_lock lock(state->mutex);
  state->failWith("an earlier step has failed, and the GPU and its host are out of step");
}

void HostWorker::expect(std::span<const HostJob> jobs) {
  const std::scoped_lock lock(state->mutex);
  state->jobs.insert(state->jobs.end(), jobs.begin(), jobs.end());
  state->news.notify_one();
}

// It counts its own turns and not the clock's, so a process that is suspended has the same patience afterwards.
void HostWorker::await(const std::function<void()> &checkGpu) {
  std::unique_lock lock(state->mutex);
  int64_t seen = state->finished, idleTurns = 0;
  while (!state->progress.wait_for(lock, kTurn, [&] { return state->jobs.empty() || state->hasFailed(); })) {
    idleTurns = std::exchange(seen, state->finished) == state->finished ? idleTurns + 1 : 0;
    lock.unlock(); // the driver may wait for the GPU, which waits for the worker
    try {
      checkGpu();
      if (idleTurns * kTurn >= patience)
        fail("the GPU and the host's thread for experts have not handed over for ", patience / 1s, " s");
      lock.lock();
    } catch (const Error &error) {
      lock.lock();
      state->failWith(error.what());
    }
  }
  if (state->hasFailed())
    fail(state->cause);
}

} // namespace mlac
