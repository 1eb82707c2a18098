// A message is a StepHeader, and then for each request a RequestHeader, its tokens and its pages.
#include "runtime/engine/StepMessage.h"

#include "support/Error.h"

#include <algorithm>

namespace mlac {
namespace {

struct StepHeader {
  int requests = 0, isProfiled = 0;
};

struct RequestHeader {
  int length = 0, tokens = 0, pages = 0, outputs = 0;
  Draw draw;
};

} // namespace

std::vector<std::byte> encodeStep(std::span<const Request> requests, bool isProfiled) {
  std::vector<std::byte> message;
  const auto append = [&](auto values) {
    const auto bytes = std::as_bytes(values);
    message.insert(message.end(), bytes.begin(), bytes.end());
  };
  const StepHeader step = {static_cast<int>(requests.size()), isProfiled ? 1 : 0};
  append(std::span(&step, 1));
  for (const Request &request : requests) {
    const Sequence &sequence = *request.sequence;
    const RequestHeader header = {sequence.length, request.size(), static_cast<int>(sequence.pages.size()),
                                  static_cast<int>(request.outputs), request.draw};
    append(std::span(&header, 1));
    append(request.tokens);
    append(std::span(sequence.pages));
  }
  return message;
}

DecodedStep::DecodedStep(std::span<const std::byte> message) {
  const auto take = [&](auto values) {
    if (values.size_bytes() > message.size())
      fail("a step from rank 0 ends early. Check that every host has the same mlac");
    std::ranges::copy(message.first(values.size_bytes()), std::as_writable_bytes(values).begin());
    message = message.subspan(values.size_bytes());
  };
  StepHeader step;
  take(std::span(&step, 1));
  profiled = step.isProfiled != 0;
  sequences.resize(step.requests);
  tokens.resize(step.requests);
  for (int index = 0; index < step.requests; ++index) {
    RequestHeader header;
    take(std::span(&header, 1));
    tokens[index].resize(header.tokens);
    take(std::span(tokens[index]));
    sequences[index] = {header.length, std::vector<int>(header.pages)};
    take(std::span(sequences[index].pages));
    decoded.push_back({&sequences[index], tokens[index], static_cast<Outputs>(header.outputs), header.draw});
  }
}

} // namespace mlac
