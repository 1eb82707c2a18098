#pragma once

#include "support/Error.h"
#include "support/Json.h"

#include <utility>

namespace mlac {

/// Converts a JSON value to an integer type, or refuses it. The library's own conversion would wrap or truncate.
struct WholeNumber {
  template <std::signed_integral T> operator T() const {
    if (value.is_number_unsigned() ? !std::in_range<T>(value.get<uint64_t>())
                                   : !value.is_number_integer() || !std::in_range<T>(value.get<int64_t>()))
      fail(excerpt(value), " is not a whole number of ", 8 * sizeof(T), " bits");
    return value.get<T>();
  }

  const Json &value;
};

inline WholeNumber whole(const Json &value) { return {value}; }

} // namespace mlac
