#pragma once

#include "server/http/Message.h"
#include "support/Error.h"

#include <optional>

namespace mlac::serve {

/// A refusal with all that OpenAI's error format holds. A plain Error is a bad request that names no field.
class ApiError : public Error {
public:
  struct Overflow {
    int64_t tokens, most;
  };

  ApiError(Status status, const std::string &message, std::string field = "", std::string code = "",
           std::optional<Overflow> overflow = {})
      : Error(message), status(status), field(std::move(field)), code(std::move(code)), overflow(overflow) {}

  Status status;
  std::string field, code;
  std::optional<Overflow> overflow; ///< of a prompt past the context
};

template <class... Parts> [[noreturn]] void refuseField(const std::string &field, const Parts &...parts) {
  throw ApiError(Status::BadRequest, concat('`', field, "` ", parts...), field);
}

} // namespace mlac::serve
