// The reply to a request for one or more answers, streamed or whole, in a protocol's words.
#pragma once

#include <deque>

#include "services/gateway/api/document.h"
#include "services/gateway/api/route.h"

namespace larder::gateway::api {

using Choices = std::deque<generation::Generation>;
using WordError = std::string (*)(const generation::RequestError&);

class Wording {
 public:
  virtual ~Wording() = default;

  // The unstreamed reply, once all have ended. It borrows this object and the choices.
  virtual Document whole(const Choices& choices) = 0;

  // A stream's events; empty where there is nothing to say.
  virtual std::string stream_type() const { return "text/event-stream; charset=utf-8"; }
  virtual std::string opening(const Choices& choices) = 0;
  virtual std::string event(const Choices& choices, std::size_t index,
                            const generation::Event& event) = 0;
  virtual std::string closing(const Choices& choices) = 0;
  virtual std::string failure(const generation::RequestError& error) = 0;
  virtual std::string heartbeat() const { return ": heartbeat\n\n"; }
  // For clients that stop counting heartbeats as signs of life; see http::Head.
  virtual std::string reminder() const { return {}; }
};

// Given the part of the request's id that is random.
using MakeWording = std::function<std::unique_ptr<Wording>(const std::string& id)>;

Start answer(const generation::Model& model, std::vector<generation::Request> requests,
             MakeWording make_wording, WordError word_error);

// The status, and the headers that go with it.
http::Head error_head(const generation::RequestError& error);

// A run of text or of reasoning, or a call with its arguments.
struct Block {
  std::string text() const;

  const generation::Piece& first;
  generation::Pieces body;
};
std::vector<Block> blocks_of(const generation::Pieces& pieces);
bool starts_block(std::optional<generation::Piece::Kind> open, generation::Piece::Kind next);
// One JSON string, of all the pieces of a kind.
void add_joined(Document& document, const generation::Pieces& pieces, generation::Piece::Kind kind);
const chat::Pieces& pieces_of(const generation::Event& event);

}  // namespace larder::gateway::api
