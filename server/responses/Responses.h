// OpenAI's Responses API, without stored state.
#pragma once

#include "server/Fields.h"
#include "server/generation/AnswerWriter.h"

namespace mlac::serve {

struct ResponsesRequest : GenerationRequest {
  /// The model knows only plain functions. This is how the client knows one.
  struct ClientTool {
    std::string name, space;
    bool takesText = false; ///< a `custom` tool, whose one argument is `input`
  };

  std::map<std::string, ClientTool> clientTools; ///< by the model's names
  Reply settings;                                ///< the fields that a response repeats
};

ResponsesRequest readResponsesRequest(const Fields &body, const ServedModel &model);
std::unique_ptr<AnswerWriter> makeResponsesWriter(const ResponsesRequest &request, const ServedModel &model);

} // namespace mlac::serve
