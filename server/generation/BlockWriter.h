#pragma once

#include "server/generation/AnswerWriter.h"

namespace mlac::serve {

/// For the APIs whose answer is a list of blocks, and whose stream has events for each one's start, growth and end.
/// The request has one choice.
class BlockWriter : public AnswerWriter {
public:
  Rope add(int choice, Piece piece) final;

protected:
  struct Block {
    enum class Kind : uint8_t { Reasoning, Text, Call };

    Kind kind;
    std::string text = {}; ///< of a call: its arguments
    std::string tool = {}, callId = {};
    bool isCut = false;
  };

  BlockWriter(const GenerationRequest &request, std::string callPrefix)
      : request(request), callPrefix(std::move(callPrefix)) {}

  // These are for a stream's last block.
  virtual void sendStart() = 0;
  virtual void sendGrowth(const std::string &more) = 0;
  virtual void sendEnd() = 0;

  /// Queues a server-sent event, which is named by its `type`.
  void send(const Reply &event);
  Rope takeQueued() { return std::exchange(queued, {}); }

  const GenerationRequest &request;
  std::vector<Block> blocks;
  Ending ending;
  int64_t reasoningTokens = 0;

private:
  void add(const ChatEvent &event);
  void start(Block block);
  void end();

  const std::string callPrefix;
  int calls = 0;
  bool isOpen = false;
  Rope queued;
};

} // namespace mlac::serve
