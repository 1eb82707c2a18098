#include "frontends/checkpoint/Spellings.h"

#include <charconv>
#include <mutex>
#include <optional>
#include <unordered_map>

namespace mlac {
namespace {

class OtherSpellings final : public TensorStore {
public:
  explicit OtherSpellings(std::unique_ptr<TensorStore> store) : store(std::move(store)) {}

  std::string origin() const override { return store->origin(); }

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
    const std::string inner = name.starts_with("model.") ? name.substr(name.find('.') + 1) : name;
    for (const std::string &other : {"language_model." + name, "model.language_model." + inner, inner})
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
    constexpr std::string_view kExperts = ".experts.";
    const size_t place = name.find(kExperts);
    if (place == std::string::npos)
      return std::nullopt;
    const std::string prefix = name.substr(0, place + kExperts.size());
    const char *end = name.data() + name.size();
    int64_t expert = -1;
    const std::string_view rest(std::from_chars(name.data() + prefix.size(), end, expert).ptr, end);

    const bool isUp = rest == ".up_proj.weight";
    const int64_t halves = isUp || rest == ".gate_proj.weight" ? 2 : 1;
    if (halves == 1 && rest != ".down_proj.weight")
      return std::nullopt;
    const std::string stem = prefix + (halves == 2 ? "gate_up_proj" : "down_proj");
    const std::optional<std::string> stack = storedName(stem) ? storedName(stem) : storedName(stem + ".weight");
    if (!stack)
      return std::nullopt;
    const auto &[dtype, shape] = *store->find(*stack);
    if (shape.size() != 3 || expert < 0 || expert >= shape[0] || shape[1] % halves != 0 || shape[2] == 0 ||
        bytesOfDtype(dtype) == 0)
      return std::nullopt;
    const int64_t rows = shape[1] / halves;
    return Part{*stack, expert * shape[1] + (isUp ? rows : 0), {dtype, {rows, shape[2]}}};
  }

  std::unique_ptr<TensorStore> store;
  mutable std::mutex mutex;
  mutable std::unordered_map<std::string, Part> parts; ///< only so that `find` has something to point to
};

} // namespace

std::unique_ptr<TensorStore> withOtherSpellings(std::unique_ptr<TensorStore> store) {
  return std::make_unique<OtherSpellings>(std::move(store));
}

} // namespace mlac
