#include "server/generation/BlockWriter.h"

namespace mlac::serve {

Rope BlockWriter::add(int /*choice*/, Piece piece) {
  for (const ChatEvent &event : piece.events)
    add(event);
  if (isOpen && blocks.back().kind == Block::Kind::Reasoning)
    reasoningTokens += std::ssize(piece.generated);
  if (piece.ending) {
    ending = *piece.ending;
    if (isOpen)
      blocks.back().isCut = ending.atLength;
    end();
  }
  return takeQueued();
}

void BlockWriter::add(const ChatEvent &event) {
  using enum ChatEvent::Kind;
  if (event.kind == CallStart)
    return start({Block::Kind::Call, "", event.text, callId(request, callPrefix, event.text, calls++)});
  if (event.kind == CallEnd || event.kind == CallCut) {
    blocks.back().isCut = event.kind == CallCut;
    return end();
  }
  const Block::Kind kind = event.kind == Text ? Block::Kind::Text : Block::Kind::Reasoning;
  if (event.kind != Arguments && (!isOpen || blocks.back().kind != kind))
    start({kind});
  blocks.back().text += event.text;
  if (request.streams)
    sendGrowth(event.text);
}

void BlockWriter::start(Block block) {
  end();
  blocks.push_back(std::move(block));
  isOpen = true;
  if (request.streams)
    sendStart();
}

void BlockWriter::end() {
  if (std::exchange(isOpen, false) && request.streams)
    sendEnd();
}

void BlockWriter::send(const Reply &event) {
  queued << "event: " << event.at("type").get_ref<const std::string &>() << "\ndata: " << serialise(event) << "\n\n";
}

} // namespace mlac::serve
