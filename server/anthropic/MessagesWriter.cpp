#include "server/anthropic/Messages.h"

#include "server/generation/BlockWriter.h"

namespace mlac::serve {
namespace {

/// It proves nothing, but some clients hand back only the thoughts that have one.
constexpr const char *kSignature = "bWxhYw==";

/// Anthropic counts cached tokens apart from the other input.
Reply describeUsage(const Usage &usage) {
  return {{"input_tokens", usage.promptTokens - usage.cachedTokens},
          {"cache_creation_input_tokens", 0},
          {"cache_read_input_tokens", usage.cachedTokens},
          {"output_tokens", usage.completionTokens}};
}

const char *typeOf(Status status) {
  switch (status) {
  case Status::Unauthorized:
    return "authentication_error";
  case Status::Forbidden:
    return "permission_error";
  case Status::NotFound:
    return "not_found_error";
  case Status::ContentTooLarge:
    return "request_too_large";
  case Status::TooManyRequests:
    return "rate_limit_error";
  default:
    return status >= Status::InternalError ? "api_error" : "invalid_request_error";
  }
}

class MessagesWriter : public BlockWriter {
public:
  MessagesWriter(const GenerationRequest &request, const ServedModel &model)
      : BlockWriter(request, "toolu_"), model(model) {}

  Rope open() override {
    // The hits in the cache are known only at the end.
    if (request.streams)
      send({{"type", "message_start"}, {"message", describeMessage({std::ssize(request.promptOf(0).tokens)})}});
    return takeQueued();
  }

  Rope close(const Usage &usage) override {
    if (!request.streams) {
      Reply message = describeMessage(usage);
      for (const Block &block : blocks)
        message["content"].push_back(describe(block));
      message.update(describeStop());
      return serialise(message);
    }
    send({{"type", "message_delta"}, {"delta", describeStop()}, {"usage", describeUsage(usage)}});
    send({{"type", "message_stop"}});
    return takeQueued();
  }

  Rope keepAlive() override {
    send({{"type", "ping"}});
    return takeQueued();
  }

  Rope closeWith(const ApiError &error) override {
    send(describeAnthropicError(error));
    return takeQueued();
  }

private:
  void sendStart() override { sendOfBlock("content_block_start", "content_block", describe(blocks.back())); }

  void sendGrowth(const std::string &more) override {
    if (blocks.back().kind == Block::Kind::Call)
      sendDelta("input_json_delta", "partial_json", more);
    else if (blocks.back().kind == Block::Kind::Text)
      sendDelta("text_delta", "text", more);
    else
      sendDelta("thinking_delta", "thinking", more);
  }

  void sendEnd() override {
    if (blocks.back().kind == Block::Kind::Reasoning)
      sendDelta("signature_delta", "signature", kSignature);
    send({{"type", "content_block_stop"}, {"index", blocks.size() - 1}});
  }

  void sendDelta(const char *type, const char *key, const std::string &text) {
    sendOfBlock("content_block_delta", "delta", {{"type", type}, {key, text}});
  }

  void sendOfBlock(const char *type, const char *key, Reply value) {
    send({{"type", type}, {"index", blocks.size() - 1}, {key, std::move(value)}});
  }

  /// The block is empty yet, or else part of a whole answer, where a call's arguments are sound.
  static Reply describe(const Block &block) {
    if (block.kind == Block::Kind::Text)
      return {{"type", "text"}, {"text", block.text}};
    if (block.kind == Block::Kind::Reasoning)
      return {{"type", "thinking"}, {"thinking", block.text}, {"signature", block.text.empty() ? "" : kSignature}};
    return {{"type", "tool_use"},
            {"id", block.callId},
            {"name", block.tool},
            {"input", block.text.empty() ? Reply::object() : parseOrdered(block.text)}};
  }

  Reply describeMessage(const Usage &usage) const {
    return {{"id", id},
            {"type", "message"},
            {"role", "assistant"},
            {"model", model.name},
            {"content", Reply::array()},
            {"stop_reason", nullptr},
            {"stop_sequence", nullptr},
            {"usage", describeUsage(usage)}};
  }

  Reply describeStop() const {
    const std::string *stop = ending.madeCalls ? nullptr : std::get_if<std::string>(&ending.stop);
    const char *reason = ending.madeCalls ? "tool_use" : stop ? "stop_sequence" : "end_turn";
    return {{"stop_reason", ending.atLength ? "max_tokens" : reason}, {"stop_sequence", stop ? Reply(*stop) : Reply()}};
  }

  const ServedModel &model;
  const std::string id = randomId("msg_");
};

} // namespace

std::unique_ptr<AnswerWriter> makeMessagesWriter(const GenerationRequest &request, const ServedModel &model) {
  return std::make_unique<MessagesWriter>(request, model);
}

Reply describeAnthropicError(const ApiError &error) {
  std::string message = error.what();
  // Clients compact a conversation on these words, and read the two numbers.
  if (const std::optional<ApiError::Overflow> &overflow = error.overflow)
    message = concat("prompt is too long: ", overflow->tokens, " tokens > ", overflow->most, " maximum (", error.code,
                     "); ", message);
  Reply described = {{"type", typeOf(error.status)}, {"message", message}};
  if (!error.code.empty())
    described["code"] = error.code;
  return {{"type", "error"}, {"error", std::move(described)}};
}

} // namespace mlac::serve
