#pragma once

#include "runtime/schedule/Job.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>

namespace mlac {

/// What a ticket and the engine's thread share. Its lock is only ever held to move events.
class Mailbox {
public:
  /// `anyCancelled` is one flag for all mailboxes, which spares the engine a look into each at every step.
  Mailbox(int jobs, std::shared_ptr<std::atomic<bool>> anyCancelled)
      : unfinished(jobs), anyCancelled(std::move(anyCancelled)) {}

  /// For the engine's thread: adds an event that `deliver` will hand over. Returns whether it is the first such.
  bool stage(Event event);
  void deliver();
  bool isCancelled() const { return cancelled; }

private:
  friend class Ticket;

  std::vector<Event> staged;

  std::mutex mutex;
  std::condition_variable arrival;
  std::vector<Event> delivered;

  std::atomic<int> unfinished; ///< jobs whose Finish has not been taken
  std::atomic<bool> cancelled = false;
  std::shared_ptr<std::atomic<bool>> anyCancelled;
};

} // namespace mlac
