#include "frontends/checkpoint/Spellings.h"

#include <array>
#include <charconv>
#include <mutex>
#include <optional>
#include <unordered_map>

namespace mlac {
namespace {

constexpr std::string_view kModel = "model.", kWrapper = "language_model.", kNewerWrapper = "model.language_model.";
constexpr std::string_view kExperts = ".experts.";

/// Where an expert's matrix is in the stacks of its layer.
struct Stacking {
  std::string_view part, stack;
  int64_t place, places;
};
constexpr std::array<Stacking, 3> kStackings = {
    {{"gate_proj", "gate_up_proj", 0, 2}, {"up_proj", "gate_up_proj", 1, 2}, {"down_proj", "down_proj", 0, 1}}};

/// The end of the name of an expert's tensor, and of the stack that holds it.
struct Ending {
  std::string_view part, stack;
};
constexpr std::array<Ending, 7> kEndings = {{{".weight", ""},
                                             {".weight", ".weight"},
                                             {".weight_scale_inv", "_scale_inv"},
                                             {".weight_scale_inv", ".weight_scale_inv"},
                                             {".weight_scale", "_scale"},
                                             {".weight_scale", "_weight_scale"},
                                             {".weight_scale", ".weight_scale"}}};

bool isMadeOf(std::string_view text, std::string_view start, std::string_view end) {
  return text.starts_with(start) && text.substr(start.size()) == end;
}

class OtherSpellings final : public TensorStore {
public:
  explicit OtherSpellings(std::unique_ptr<TensorStore> store) : store(std::move(store)) {}

  std::string origin() const override { return store->origin(); }
  std::vector<std::string> names() const override { return store->names(); }

  const StoredTensor *find(const std::string &name) const override {
    if (const std::optional<std::string> whole = storedName(name))
      return store->find(*whole);
    const Part *part = findPart(name);
    return part ? &part->tensor : nullptr;
  }

  void read(const std::string &name, const Window &window, void *to) const override {
    if (const std::optional<std::string> whole = storedName(name))
      return store->read(*whole, window, to);
    const Part &part = *findPart(name);
    store->read(part.stack, {part.firstRow + window.firstRow, window.rows, window.firstColumn, window.columns}, to);
  }

private:
  /// Some rows of a stack, whose matrices count as one tall one.
  struct Part {
    std::string stack;
    int64_t firstRow;
    StoredTensor tensor;
  };

  std::optional<std::string> storedName(const std::string &name) const {
    if (store->find(name))
      return name;
    for (const std::string &other : spellingsOf(name))
      if (store->find(other))
        return other;
    return std::nullopt;
  }

  const Part *findPart(const std::string &name) const {
    std::optional<Part> part = locatePart(name);
    if (!part)
      return nullptr;
    const std::scoped_lock lock(mutex);
    return &parts.try_emplace(name, std::move(*part)).first->second;
  }

  /// `experts.3.up_proj.weight` is the second half of matrix 3 of `experts.gate_up_proj`.
  std::optional<Part> locatePart(const std::string &name) const {
    const size_t place = name.find(kExperts);
    if (place == std::string::npos)
      return std::nullopt;
    const std::string prefix = name.substr(0, place + kExperts.size());
    const char *end = name.data() + name.size();
    int64_t expert = -1;
    const std::string_view rest(std::from_chars(name.data() + prefix.size(), end, expert).ptr, end);

    if (!rest.starts_with('.'))
      return std::nullopt;
    for (const Stacking &stacking : kStackings)
      for (const Ending &ending : kEndings)
        if (isMadeOf(rest.substr(1), stacking.part, ending.part))
          if (const auto stack = storedName(std::string(prefix).append(stacking.stack).append(ending.stack)))
            return partOf(*stack, expert, stacking, /*isScale=*/ending.part != ".weight");
    return std::nullopt;
  }

  std::optional<Part> partOf(const std::string &stack, int64_t expert, const Stacking &stacking, bool isScale) const {
    const auto &[dtype, shape] = *store->find(stack);
    if (shape.size() != 3 || expert < 0 || expert >= shape[0] || shape[2] == 0 || bytesOfDtype(dtype) == 0)
      return std::nullopt;
    if (isScale && shape[1] == 1) // one row of scales serves both the gate and the up
      return Part{stack, expert, {dtype, {1, shape[2]}}};
    if (shape[1] % stacking.places != 0)
      return std::nullopt;
    const int64_t rows = shape[1] / stacking.places;
    return Part{stack, expert * shape[1] + stacking.place * rows, {dtype, {rows, shape[2]}}};
  }

  std::unique_ptr<TensorStore> store;
  mutable std::mutex mutex;
  mutable std::unordered_map<std::string, Part> parts; ///< only so that `find` has something to point to
};

} // namespace

std::unique_ptr<TensorStore> withOtherSpellings(std::unique_ptr<TensorStore> store) {
  return std::make_unique<OtherSpellings>(std::move(store));
}

std::vector<std::string> spellingsOf(const std::string &name) {
  const std::string inner = name.substr(name.starts_with(kModel) ? kModel.size() : 0);
  return {name, std::string(kWrapper) + name, std::string(kNewerWrapper) + inner, inner};
}

std::vector<std::string> meaningsOf(const std::string &stored) {
  const std::string inner = stored.substr(stored.starts_with(kNewerWrapper) ? kNewerWrapper.size()
                                          : stored.starts_with(kWrapper)    ? kWrapper.size()
                                                                            : 0);
  std::vector<std::string> meanings = {stored, inner, std::string(kModel) + inner};
  for (const std::string &name : std::vector(meanings))
    if (const size_t place = name.find(kExperts); place != std::string::npos)
      for (const Stacking &stacking : kStackings)
        for (const Ending &ending : kEndings)
          if (isMadeOf(std::string_view(name).substr(place + kExperts.size()), stacking.stack, ending.stack))
            meanings.push_back(
                name.substr(0, place).append(kExperts).append("0.").append(stacking.part).append(ending.part));
  return meanings;
}

} // namespace mlac
