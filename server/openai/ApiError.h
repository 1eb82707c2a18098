#pragma once

#include "server/http/Message.h"
#include "support/Error.h"

namespace mlac::serve {

/// A refusal with all that OpenAI's error format holds. A plain Error is a bad request that names no field.
class ApiError : public Error {
public:
  ApiError(Status status, const std::string &message, std::string field = "", std::string code = "")
      : Error(message), status(status), field(std::move(field)), code(std::move(code)) {}

  Status status;
  std::string field, code;
};

template <class... Parts> [[noreturn]] void refuseField(const std::string &field, const Parts &...parts) {
  throw ApiError(Status::BadRequest, concat('`', field, "` ", parts...), field);
}

} // namespace mlac::serve
