#include "support/Floats.h"

#include <cstring>

namespace mlac {
namespace {

template <float (*kWiden)(uint16_t)> void widenAll(const void *from, std::span<float> to) {
  for (size_t i = 0; i < to.size(); ++i) {
    uint16_t bits = 0;
    std::memcpy(&bits, static_cast<const char *>(from) + 2 * i, 2);
    to[i] = kWiden(bits);
  }
}

template <uint16_t (*kNarrow)(float)> void narrowAll(std::span<const float> from, void *to) {
  for (size_t i = 0; i < from.size(); ++i) {
    const uint16_t bits = kNarrow(from[i]);
    std::memcpy(static_cast<char *>(to) + 2 * i, &bits, 2);
  }
}

} // namespace

void widenFloats(FloatKind kind, const void *from, std::span<float> to) {
  if (kind == FloatKind::F16)
    widenAll<fromFloat16>(from, to);
  else if (kind == FloatKind::BF16)
    widenAll<fromBFloat16>(from, to);
  else
    std::memcpy(to.data(), from, to.size_bytes());
}

void narrowFloats(FloatKind kind, std::span<const float> from, void *to) {
  if (kind == FloatKind::F16)
    narrowAll<toFloat16>(from, to);
  else if (kind == FloatKind::BF16)
    narrowAll<toBFloat16>(from, to);
  else
    std::memcpy(to, from.data(), from.size_bytes());
}

} // namespace mlac
