#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace mlac {

/// Keeps some stretches of a text from becoming a marker, or any part of one.
class MarkerGuard {
public:
  /// Allows everything.
  MarkerGuard() = default;
  /// `markers` has a flag for each id. `guarded` are parts of one text, in order and not empty. Both outlive the guard.
  MarkerGuard(const std::vector<bool> &markers, std::span<const std::string_view> guarded)
      : markers(&markers), guarded(guarded) {}

  /// Whether `source`, a part of that text, may give this token.
  bool allows(int32_t id, std::string_view source) const {
    return guarded.empty() || !(*markers)[id] || touchedBy(source).empty();
  }

  /// The same guard, for a part of its text alone.
  MarkerGuard within(std::string_view part) const;
  /// The bounds of what is guarded in `part`, counted from its start, such as "2-7 9-12 ".
  std::string describeWithin(std::string_view part) const;
  /// A guard over all of `copy` if this one guards anything. `copy` outlives it.
  MarkerGuard overAllOf(const std::string_view &copy) const;
  /// Puts the NFC of `part` in `normal`, and returns a guard for that, whose stretches are kept in `stretches`.
  MarkerGuard normalise(std::string_view part, std::string &normal, std::vector<std::string_view> &stretches) const;

private:
  std::span<const std::string_view> touchedBy(std::string_view part) const;

  const std::vector<bool> *markers = nullptr;
  std::span<const std::string_view> guarded;
};

} // namespace mlac
