#pragma once

#include "runtime/schedule/Job.h"

#include <chrono>
#include <memory>

namespace mlac {

class Mailbox;

/// The submitter's end of some jobs. Dropping it cancels them. It may outlive the scheduler.
class Ticket {
public:
  explicit Ticket(std::shared_ptr<Mailbox> mailbox) : mailbox(std::move(mailbox)) {}
  Ticket(Ticket &&) = default;
  Ticket &operator=(Ticket &&) = delete;
  ~Ticket();

  /// Takes all the events that have arrived. With none there, it waits for one, unless it is `done`.
  /// The engine never waits for this call.
  std::vector<Event> take(std::chrono::milliseconds patience);
  /// Whether every job's Finish has been taken.
  bool done() const;
  /// From any thread. Each unfinished job ends before the next step, with a Finish, and frees its pages.
  void cancel();

private:
  std::shared_ptr<Mailbox> mailbox;
};

} // namespace mlac
