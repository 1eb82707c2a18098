#include "driver/tuning/Search.h"

#include "support/Error.h"

#include <algorithm>
#include <cmath>

namespace mlac {
namespace {

/// A smaller gain may be noise.
constexpr double kLeastGain = 0.02;

bool agree(const std::vector<float> &row, const std::vector<float> &reference, double maxRowError) {
  double errors = 0;
  double squares = 0;
  for (size_t i = 0; i < row.size(); ++i) {
    errors += std::pow(double{row[i]} - reference[i], 2);
    squares += std::pow(double{reference[i]}, 2);
  }
  return errors <= maxRowError * maxRowError * squares;
}

class Search {
public:
  Search(const RunTrial &run, double maxRowError) : run(run), maxRowError(maxRowError), first(run(0, {})) {
    if (!isRight(first))
      fail("the model's logits are not finite with random weights, so its kernels cannot be checked");
    for (const auto &[name, own] : first.sites) {
      result.sites[name].variant = own.site.variants.front();
      record(own);
    }
  }

  size_t trials() const {
    size_t most = 1;
    for (const auto &[name, own] : first.sites)
      most = std::max(most, own.site.variants.size());
    return most;
  }

  void tryVariants(size_t number) {
    const Trial together = run(number, {});
    Variants tried;
    for (const auto &[name, own] : together.sites)
      if (own.site.taken != 0)
        tried[name] = own.site.variants[own.site.taken];
    const Variants wrong = isRight(together) ? Variants() : findWrong(tried);
    for (const auto &[name, variant] : tried)
      if (wrong.contains(name))
        result.wrong.emplace_back(name, variant);
      else
        record(together.sites.at(name));
  }

  /// The kernels of one token overlap so far that a variant may only move its time to a neighbour. So each of their
  /// winners runs again among first variants, and must gain together with its neighbours.
  void confirmOverlapping() {
    for (auto &[name, entry] : result.sites) {
      const Trial::SiteRun &before = first.sites.at(name);
      if (before.withNeighbours > 0 && entry.variant != before.site.variants.front() &&
          run(0, {{name, entry.variant}}).sites.at(name).withNeighbours > (1 - kLeastGain) * before.withNeighbours)
        entry.variant = before.site.variants.front();
    }
  }

  /// Neighbouring kernels share the memory system, so one's gain can be another's loss. A step that has become slower
  /// as a whole gets its first variants back.
  SearchResult confirm() {
    const Trial winners = run(0, TuningFile{"", result.sites}.variants());
    if (!isRight(winners))
      fail("the fastest variants give wrong logits together, so none of them is kept");
    const auto isSlower = [&](size_t step) {
      return winners.stepMicroseconds[step] > (1 + kLeastGain) * first.stepMicroseconds[step];
    };
    for (const auto &[name, own] : winners.sites)
      if (std::ranges::all_of(own.microseconds, [&](const auto &time) { return isSlower(time.first); }))
        result.sites[name].variant = own.site.variants.front();
      else
        result.changed += own.site.taken == 0 ? 0 : 1;
    return result;
  }

private:
  bool isRight(const Trial &trial) const {
    return std::ranges::equal(trial.logits, first.logits, [&](const auto &row, const auto &reference) {
      return agree(row, reference, maxRowError);
    });
  }

  /// Halves the `suspects`, which give wrong logits together, to find whose fault that is.
  Variants findWrong(const Variants &suspects) const {
    if (suspects.size() <= 1)
      return suspects;
    const auto middle = std::next(suspects.begin(), std::ssize(suspects) / 2);
    Variants wrong;
    for (const Variants &half : {Variants(suspects.begin(), middle), Variants(middle, suspects.end())})
      if (!isRight(run(0, half)))
        wrong.merge(findWrong(half));
    return wrong;
  }

  /// Each size of step counts alike, however long it takes.
  void record(const Trial::SiteRun &own) {
    const std::string &variant = own.site.variants[own.site.taken];
    TuningFile::Entry &entry = result.sites[own.site.name];
    double ratio = 0;
    for (const auto &[step, time] : own.microseconds) {
      entry.microseconds[variant].push_back(std::round(100 * time) / 100);
      ratio +=
          time / first.sites.at(own.site.name).microseconds.at(step) / static_cast<double>(own.microseconds.size());
    }
    double &best = bestRatios.try_emplace(own.site.name, 1 - kLeastGain).first->second;
    if (ratio < best && !own.spills) {
      best = ratio;
      entry.variant = variant;
    }
  }

  const RunTrial &run;
  const double maxRowError;
  const Trial first;
  std::map<std::string, double> bestRatios;
  SearchResult result;
};

} // namespace

SearchResult searchVariants(const RunTrial &run, const std::function<void(size_t done, size_t total)> &progress,
                            double maxRowError) {
  Search search(run, maxRowError);
  for (size_t number = 1; number < search.trials(); ++number) {
    progress(number, search.trials() + 1);
    search.tryVariants(number);
  }
  search.confirmOverlapping();
  SearchResult result = search.confirm();
  progress(search.trials() + 1, search.trials() + 1);
  return result;
}

} // namespace mlac
