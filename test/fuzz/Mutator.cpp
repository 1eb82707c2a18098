#include "test/fuzz/Mutator.h"

#include "support/Json.h"

#include <random>

namespace mlac::fuzz {
namespace {

const Json &awkwardValues() {
  static const Json values = Json::parse(R"([null, true, false, "", "a", "../a", "/", "\u0000", "é\n", [], [0], [[]],
      [""], {}, {"a": 0}, 0, 1, -1, 2, 3, 0.5, 1e-320, 1e39, -1e308, 255, 65536, 4194304, 2147483647, 2147483648,
      -2147483649, 4294967296, 1152921504606846975, 9223372036854775807, -9223372036854775808, 18446744073709551615])");
  return values;
}

/// Discarded unless `text` is JSON that is shallow enough to recurse over.
Json tryToParse(const std::string &text) {
  const bool isShallow = std::ranges::count_if(text, [](char c) { return c == '[' || c == '{'; }) < 500;
  return Json::parse(isShallow ? text : "", nullptr, /*allow_exceptions=*/false);
}

void collect(Json &value, std::vector<Json *> &values) {
  values.push_back(&value);
  if (value.is_structured())
    for (Json &member : value)
      collect(member, values);
}

class Mutator {
public:
  Mutator(std::span<const std::string> donors, uint64_t randomSeed) : donors(donors), random(randomSeed) {}

  std::string mutate(std::string input) {
    Json document = tryToParse(input);
    const bool keepsSyntax = document.is_object() && below(8) > 0;
    for (size_t changes = 1 + (below(2) ? below(4) : 0); changes > 0; --changes) {
      if (keepsSyntax)
        change(anyValueIn(document));
      else
        changeBytes(input);
    }
    return keepsSyntax ? document.dump(-1, ' ', false, Json::error_handler_t::replace) : input;
  }

private:
  /// The standard's distributions differ between libraries, so a failing case would not travel with its seed.
  size_t below(size_t limit) { return random() % limit; }

  const std::string &anyDonor() { return donors[below(donors.size())]; }

  std::string anyPartOf(const std::string &text) {
    const size_t start = below(text.size() + 1);
    return text.substr(start, 1 + below(below(4) ? 8 : 64));
  }

  Json &anyValueIn(Json &document) {
    std::vector<Json *> values;
    collect(document, values);
    return *values[below(values.size())];
  }

  void changeBytes(std::string &bytes) {
    const size_t place = below(bytes.size() + 1);
    switch (below(6)) {
    case 0:
      bytes.replace(place, 1, 1, static_cast<char>(below(256)));
      break;
    case 1:
      bytes.erase(place, 1 + below(8));
      break;
    case 2:
      bytes.resize(place);
      break;
    case 3: {
      const std::string part = bytes.substr(place, 1 + below(4));
      for (size_t copies = 1 + below(100); copies > 0; --copies)
        bytes.insert(place, part);
      break;
    }
    default:
      bytes.replace(place, below(4), anyPartOf(anyDonor()));
    }
  }

  void change(Json &value) {
    const size_t choice = below(6);
    Json donor = choice == 0 ? tryToParse(anyDonor()) : Json();
    if (donor.is_object())
      borrow(value, anyValueIn(donor));
    else if (choice > 2 && value.is_string())
      changeBytes(value.get_ref<std::string &>());
    else if (choice > 2 && value.is_number_integer())
      value = static_cast<int64_t>(below(2) ? value.get<uint64_t>() + below(5) - 2 : value.get<uint64_t>() * 2);
    else if (choice > 1 && value.is_structured() && !value.empty())
      changeMembers(value);
    else
      value = awkwardValues()[below(awkwardValues().size())];
  }

  void borrow(Json &value, const Json &other) {
    if (value.is_object() && other.is_object() && below(2))
      value.update(other);
    else
      value = other;
  }

  void changeMembers(Json &value) {
    const auto member = std::next(value.begin(), static_cast<int64_t>(below(value.size())));
    Json copy = *member;
    if (below(2)) {
      value.erase(member);
    } else if (value.is_array()) {
      value.push_back(std::move(copy));
    } else {
      std::string key = member.key();
      changeBytes(key);
      value[key] = std::move(copy);
    }
  }

  std::span<const std::string> donors;
  std::mt19937_64 random;
};

} // namespace

std::string mutate(std::string input, std::span<const std::string> donors, uint64_t randomSeed) {
  return Mutator(donors, randomSeed).mutate(std::move(input));
}

} // namespace mlac::fuzz
