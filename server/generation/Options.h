// The fields and the refusals that the APIs have in common.
#pragma once

#include "server/Fields.h"
#include "server/ServedModel.h"
#include "server/generation/Request.h"

namespace mlac::serve {

/// The sampling fields, `cache_salt`, `stream`, and the stop strings in `stopField`.
void readCommonOptions(const Fields &body, std::string_view stopField, const ServedModel &model,
                       GenerationRequest &request);

/// Runs a step that the model's text side may refuse, and lays the refusal at `field`.
template <class Step> auto encodeField(const std::string &field, const Step &step) {
  try {
    return step();
  } catch (const ApiError &) {
    throw;
  } catch (const Error &error) {
    refuseField(field, "cannot be used: ", error.what());
  }
}

/// Refuses a prompt that is empty, or that leaves no room for `answerTokens`.
void checkPromptLength(int64_t tokens, int answerTokens, const std::string &field, const ServedModel &model);
/// Tokenises ever longer starts of a long text, so that the work before a refusal follows the context, not the text.
void refuseFarPastContext(std::string_view text, const std::string &field, const ServedModel &model);
/// `more` follows the prompt's length in the message.
[[noreturn]] void refuseLength(const std::string &field, int64_t tokens, const std::string &more,
                               const ServedModel &model);

} // namespace mlac::serve
