#include "runtime/schedule/Ticket.h"

#include "runtime/schedule/Mailbox.h"

#include <algorithm>

namespace mlac {

bool Mailbox::stage(Event event) {
  staged.push_back(std::move(event));
  return staged.size() == 1;
}

void Mailbox::deliver() {
  {
    const std::lock_guard lock(mutex);
    std::ranges::move(staged, std::back_inserter(delivered));
  }
  staged.clear();
  arrival.notify_all();
}

Ticket::~Ticket() {
  if (mailbox && !done())
    cancel();
}

std::vector<Event> Ticket::take(std::chrono::milliseconds patience) {
  std::vector<Event> events;
  if (!done()) {
    std::unique_lock lock(mailbox->mutex);
    if (patience.count() > 0) // even a wait of no time sleeps, for the timer's slack
      mailbox->arrival.wait_for(lock, patience, [&] { return !mailbox->delivered.empty(); });
    events.swap(mailbox->delivered);
  }
  mailbox->unfinished -= static_cast<int>(std::ranges::count(events, Event::Kind::Finish, &Event::kind));
  return events;
}

bool Ticket::done() const { return mailbox->unfinished == 0; }

void Ticket::cancel() {
  mailbox->cancelled = true;
  *mailbox->anyCancelled = true;
}

} // namespace mlac
