#include "frontends/config/QuantisationSchemes.h"

#include "frontends/checkpoint/Spellings.h"
#include "support/Error.h"

#include <algorithm>

namespace mlac {
namespace {

const Scheme *readable(const Scheme *scheme) {
  if (scheme && scheme->refusal)
    fail(*scheme->refusal);
  return scheme;
}

} // namespace

void Schemes::assignByName(const std::string &layer, const std::optional<Scheme> &scheme) {
  byName.try_emplace(layer, scheme);
}

void Schemes::assignToOthers(Scheme scheme) {
  if (!others)
    others = std::move(scheme);
}

const Scheme *Schemes::assignedTo(const std::vector<std::string> &spellings) const {
  for (const std::string &layer : spellings)
    if (const auto found = byName.find(layer); found != byName.end()) {
      const std::optional<Scheme> &scheme = found->second;
      return scheme ? &*scheme : nullptr;
    }
  for (const auto &[test, scheme] : rules)
    if (std::ranges::any_of(spellings, std::cref(test)))
      return &scheme;
  return others ? &*others : nullptr;
}

const Scheme *Schemes::promisedFor(const std::string &layer) const {
  const std::vector<std::string> spellings = spellingsOf(layer);
  const auto holds = [&](const LayerTest &test) { return std::ranges::any_of(spellings, std::cref(test)); };
  return std::ranges::any_of(skips, holds) ? nullptr : readable(assignedTo(spellings));
}

std::optional<FormatHints> Schemes::hintsFor(const std::string &layer, Coding coding) const {
  const auto fits = [&](const Scheme &scheme) { return !scheme.refusal && scheme.coding == coding; };
  if (const Scheme *assigned = readable(assignedTo(spellingsOf(layer))); assigned && fits(*assigned))
    return assigned->hints;
  if (others && fits(*others))
    return std::nullopt;
  const auto rule = std::ranges::find_if(rules, [&](const auto &each) { return fits(each.second); });
  return rule == rules.end() ? std::nullopt : std::optional(rule->second.hints);
}

} // namespace mlac
