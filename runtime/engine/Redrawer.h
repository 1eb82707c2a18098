#pragma once

#include "runtime/devices/Device.h"
#include "runtime/engine/Sampling.h"

namespace mlac {

/// An output row whose token is to be drawn from adjusted logits.
struct AdjustedRow {
  int row = 0;
  Draw draw = {};
  const Adjustment *adjustment = nullptr;
};

/// Packs rows for a plan's redraw kernel, and launches it. Its memory lasts as long as the device.
class Redrawer {
public:
  Redrawer(Device &device, int kernel, int vocabulary);

  /// Follows the device's work so far. The device must finish before the next call.
  void run(std::span<const AdjustedRow> rows, std::byte *logits, std::byte *tokens);

private:
  size_t pack(std::span<const AdjustedRow> rows);

  Device &device;
  int kernel, vocabulary;
  int64_t capacity; ///< in bytes
  std::byte *onHost, *onDevice;
};

} // namespace mlac
