#pragma once

#include <span>
#include <vector>

namespace mlac {

/// Which of a pool's experts the GPU holds: those that have been picked most, with old picks fading.
///
/// Replacing the least recently used would move an expert at every miss, which costs as much as computing it on the
/// host. Here one takes another's seat only once its lead is more than chance, so even traffic moves almost nothing.
class ExpertChoice {
public:
  static constexpr int kNoSeat = -1;

  /// `entering` takes the seat of `leaving`.
  struct Swap {
    int entering, leaving;
  };

  ExpertChoice(int layers, int layerExperts);

  /// Holds the experts that lead, and among equals as many of each layer.
  void seat(int count);
  void countPick(int expert);
  /// Up to `most`, which have no expert in common.
  std::vector<Swap> proposeSwaps(int most) const;
  void apply(const Swap &swap);

  /// For each expert.
  std::span<const int> seats() const { return seatOf; }

private:
  int layerExperts;
  std::vector<float> scores;
  std::vector<int> seatOf;
  int picksSinceFading = 0;
};

} // namespace mlac
