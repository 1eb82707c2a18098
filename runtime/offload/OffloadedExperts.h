#pragma once

#include "runtime/engine/EngineSizes.h"
#include "runtime/offload/ExpertTraffic.h"

namespace mlac {

/// What an engine asks of a GPU whose routed experts lie in the host's memory. No work may be running at any call but
/// `locate` and those that only report.
class OffloadedExperts {
public:
  virtual ~OffloadedExperts() = default;

  /// Makes and fills the pools, beside an engine of these sizes whose `usedBytes` are in place. Addresses in them
  /// change.
  virtual void hold(const EngineSizes &sizes, int64_t usedBytes) = 0;
  virtual void releasePools() = 0;
  /// Lets the pools follow the traffic.
  virtual void prepareStep() = 0;

  /// For the mailbox, the places and the pools.
  virtual std::byte *locate(const Address &address) const = 0;

  /// Of the experts that the GPU holds.
  virtual int64_t heldBytes() const = 0;
  /// As of the last step that has finished.
  virtual ExpertTraffic traffic() const = 0;
};

} // namespace mlac
