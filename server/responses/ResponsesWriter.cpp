#include "server/responses/Responses.h"

#include "server/generation/BlockWriter.h"

#include <ctime>

namespace mlac::serve {
namespace {

/// The free text of a custom tool's call. Where the model has botched the wrapping, the tool gets all of it.
std::string inputIn(const std::string &arguments) {
  const Json parsed = Json::parse(arguments, nullptr, /*allow_exceptions=*/false);
  return parsed.contains("input") && parsed["input"].is_string() ? parsed["input"].get<std::string>() : arguments;
}

class ResponsesWriter : public BlockWriter {
public:
  ResponsesWriter(const ResponsesRequest &request, const ServedModel &model)
      : BlockWriter(request, "call_"), asked(request), model(model) {}

  Rope open() override {
    if (!request.streams)
      return {};
    sendEvent("created", {{"response", describeResponse("in_progress")}});
    return keepAlive();
  }

  Rope close(const Usage &usage) override {
    const char *status = ending.atLength ? "incomplete" : "completed";
    Reply response = describeResponse(status);
    for (size_t index = 0; index < blocks.size(); ++index)
      response["output"].push_back(describeItem(index, /*isDone=*/true));
    if (ending.atLength)
      response["incomplete_details"] = {{"reason", "max_output_tokens"}};
    response["usage"] = {{"input_tokens", usage.promptTokens},
                         {"input_tokens_details", {{"cached_tokens", usage.cachedTokens}, {"cache_write_tokens", 0}}},
                         {"output_tokens", usage.completionTokens},
                         {"output_tokens_details", {{"reasoning_tokens", reasoningTokens}}},
                         {"total_tokens", usage.promptTokens + usage.completionTokens}};
    if (!request.streams)
      return serialise(response);
    sendEvent(status, {{"response", std::move(response)}});
    return takeQueued();
  }

  Rope keepAlive() override {
    sendEvent("in_progress", {{"response", describeResponse("in_progress")}});
    return takeQueued();
  }

  Rope closeWith(const ApiError &error) override {
    Reply response = describeResponse("failed");
    response["error"] = {{"code", error.code.empty() ? "server_error" : error.code}, {"message", error.what()}};
    sendEvent("failed", {{"response", std::move(response)}});
    return takeQueued();
  }

private:
  void sendStart() override {
    sendEvent("output_item.added", {{"output_index", last()}, {"item", describeItem(last(), /*isDone=*/false)}});
    if (blocks.back().kind != Block::Kind::Call)
      sendOfItem("content_part.added", {{"part", describePart(blocks.back())}});
  }

  void sendGrowth(const std::string &more) override {
    if (!toolOf(blocks.back()).takesText) // its text is known only once its wrapping is whole
      sendOfItem(subjectOf(blocks.back()) + ".delta", {{"delta", more}});
  }

  void sendEnd() override {
    const Block &block = blocks.back();
    const std::string subject = subjectOf(block);
    if (block.kind != Block::Kind::Call) {
      sendOfItem(subject + ".done", {{"text", block.text}});
      sendOfItem("content_part.done", {{"part", describePart(block)}});
    } else if (const ResponsesRequest::ClientTool tool = toolOf(block); tool.takesText) {
      sendOfItem(subject + ".delta", {{"delta", inputIn(block.text)}});
      sendOfItem(subject + ".done", {{"input", inputIn(block.text)}});
    } else {
      sendOfItem(subject + ".done", {{"name", tool.name}, {"arguments", block.text}});
    }
    sendEvent("output_item.done", {{"output_index", last()}, {"item", describeItem(last(), /*isDone=*/true)}});
  }

  void sendOfItem(const std::string &type, Reply fields) {
    fields["item_id"] = idOfItem(last());
    fields["output_index"] = last();
    if (blocks.back().kind != Block::Kind::Call)
      fields["content_index"] = 0;
    if (type.starts_with("output_text"))
      fields["logprobs"] = Reply::array();
    sendEvent(type, fields);
  }

  void sendEvent(const std::string &type, const Reply &fields) {
    Reply event = {{"type", "response." + type}, {"sequence_number", sentEvents++}};
    event.update(fields);
    send(event);
  }

  size_t last() const { return blocks.size() - 1; }

  /// The model may also call a tool that it was not given. The client then tells it so.
  ResponsesRequest::ClientTool toolOf(const Block &block) const {
    const auto found = asked.clientTools.find(block.tool);
    return found == asked.clientTools.end() ? ResponsesRequest::ClientTool{block.tool, ""} : found->second;
  }

  /// What the names of its events begin with.
  std::string subjectOf(const Block &block) const {
    if (block.kind == Block::Kind::Call)
      return toolOf(block).takesText ? "custom_tool_call_input" : "function_call_arguments";
    return block.kind == Block::Kind::Text ? "output_text" : "reasoning_text";
  }

  std::string idOfItem(size_t index) const {
    const Block &block = blocks[index];
    const char *callKind = toolOf(block).takesText ? "ctc_" : "fc_";
    const char *kind = block.kind == Block::Kind::Call ? callKind : block.kind == Block::Kind::Text ? "msg_" : "rs_";
    return kind + id + std::to_string(index);
  }

  static Reply describePart(const Block &block) {
    if (block.kind == Block::Kind::Reasoning)
      return {{"type", "reasoning_text"}, {"text", block.text}};
    return {{"type", "output_text"}, {"text", block.text}, {"annotations", Reply::array()}};
  }

  Reply describeItem(size_t index, bool isDone) const {
    const Block &block = blocks[index];
    Reply item = {{"id", idOfItem(index)},
                  {"type", "message"},
                  {"status", !isDone       ? "in_progress"
                             : block.isCut ? "incomplete"
                                           : "completed"}};
    if (block.kind == Block::Kind::Call) {
      const ResponsesRequest::ClientTool tool = toolOf(block);
      item.update({{"type", tool.takesText ? "custom_tool_call" : "function_call"},
                   {"call_id", block.callId},
                   {"name", tool.name},
                   {tool.takesText ? "input" : "arguments", tool.takesText ? inputIn(block.text) : block.text}});
      if (!tool.space.empty())
        item["namespace"] = tool.space;
      return item;
    }
    if (block.kind == Block::Kind::Text)
      item["role"] = "assistant";
    else
      item.update({{"type", "reasoning"}, {"summary", Reply::array()}});
    item["content"] = isDone ? Reply::array({describePart(block)}) : Reply::array();
    return item;
  }

  Reply describeResponse(const char *status) const {
    Reply response = {{"id", "resp_" + id}, {"object", "response"},          {"created_at", created},
                      {"status", status},   {"model", model.name},           {"output", Reply::array()},
                      {"error", nullptr},   {"incomplete_details", nullptr}, {"usage", nullptr},
                      {"store", false}};
    response.update(asked.settings);
    return response;
  }

  const ResponsesRequest &asked;
  const ServedModel &model;
  const std::string id = randomId("");
  const int64_t created = std::time(nullptr);
  int64_t sentEvents = 0;
};

} // namespace

std::unique_ptr<AnswerWriter> makeResponsesWriter(const ResponsesRequest &request, const ServedModel &model) {
  return std::make_unique<ResponsesWriter>(request, model);
}

} // namespace mlac::serve
