#include "services/gateway/api/answer.h"

#include <algorithm>
#include <utility>

#include "services/gateway/generation/spans.h"

namespace larder::gateway::api {
namespace {

using generation::End;
using Kind = generation::Piece::Kind;

class AnswerReply : public http::Reply {
 public:
  AnswerReply(const generation::Model& model, std::vector<generation::Request> requests,
              const generation::Context& context, std::unique_ptr<Wording> wording,
              WordError word_error)
      : streamed_(requests.front().reading.streamed),
        wording_(std::move(wording)),
        word_error_(word_error),
        told_(requests.size()) {
    for (generation::Request& request : requests) {
      http::Charge& charge =
          choices_.empty() ? context.charge : charges_.emplace_back(context.charge.pool());
      choices_.emplace_back(std::move(request), model, context.with(charge));
    }
  }

  std::optional<http::Part> poll() override { return streamed_ ? poll_events() : poll_whole(); }

 private:
  const generation::RequestError* find_error() const {
    for (const generation::Generation& choice : choices_) {
      if (choice.end() != nullptr && choice.end()->error) return &*choice.end()->error;
    }
    return nullptr;
  }

  std::optional<http::Part> poll_whole() {
    if (const auto* error = find_error())
      return http::Part{error_head(*error), word_error_(*error)};
    if (!std::ranges::all_of(choices_, &generation::Generation::end)) return std::nullopt;
    if (!document_) document_ = wording_->whole(choices_);
    return document_->poll();
  }

  // One from each choice that has one. Returns whether there may be more.
  bool add_events(http::Part& part) {
    bool found = false;
    for (std::size_t i = 0; i < choices_.size(); ++i) {
      const auto event = told_[i] ? std::nullopt : choices_[i].next();
      if (!event) continue;
      const auto* end = std::get_if<End>(&*event);
      part.last = end != nullptr && end->error;
      part.bytes +=
          part.last ? wording_->failure(*end->error) : wording_->event(choices_, i, *event);
      if (part.last) return false;
      told_[i] = end != nullptr;
      found = true;
    }
    part.last = std::ranges::count(told_, false) == 0;
    if (part.last) part.bytes += wording_->closing(choices_);
    return found && !part.last;
  }

  std::optional<http::Part> poll_events() {
    http::Part part{.last = false};
    if (!std::exchange(begun_, true)) {
      part.head = {.headers = {{"Content-Type", wording_->stream_type()},
                               {"Cache-Control", "no-cache"},
                               {"X-Accel-Buffering", "no"}},
                   .heartbeat = wording_->heartbeat(),
                   .reminder = wording_->reminder()};
      part.bytes = wording_->opening(choices_);
    }
    while (add_events(part) && part.bytes.size() < kPartBytes) continue;
    if (!part.head && !part.last && part.bytes.empty()) return std::nullopt;
    return part;
  }

  bool streamed_;
  std::unique_ptr<Wording> wording_;
  WordError word_error_;
  std::deque<http::Charge> charges_;  // for the choices after the first
  Choices choices_;
  std::vector<bool> told_;  // that it has ended
  bool begun_ = false;
  std::optional<Document> document_;
};

// An echo is worded in one piece, which is copied on its way to the socket.
std::size_t echo_bytes(const generation::Request& request) {
  constexpr std::size_t kEchoCopies = 3;
  return request.echo ? kEchoCopies * escaped_bytes(*request.echo) : 0;
}

}  // namespace

Start answer(const generation::Model& model, std::vector<generation::Request> requests,
             MakeWording make_wording, WordError word_error) {
  for (generation::Request& request : requests) {
    request.reading.keeps_pieces |= !request.reading.streamed;
    request.reply_bytes += echo_bytes(request);
  }
  requests.front().reply_bytes += kReplyBytes;
  if (const auto& media = requests.front().media)
    requests.front().reply_bytes += held_bytes(*media);
  return [&model, requests = std::move(requests), make_wording = std::move(make_wording),
          word_error](const generation::Context& context) mutable -> std::unique_ptr<http::Reply> {
    const std::string& id = context.origin.id;
    return std::make_unique<AnswerReply>(model, std::move(requests), context,
                                         make_wording(id.substr(id.find('_') + 1)), word_error);
  };
}

http::Head error_head(const generation::RequestError& error) {
  http::Head head{.status = error.status};
  if (error.status == 401) head.headers["WWW-Authenticate"] = "Bearer";
  if (error.status == 429 || error.status == 503) head.headers["Retry-After"] = "1";
  return head;
}

std::string Block::text() const {
  std::string joined;
  for (const generation::Piece& piece : body) joined += piece.text;
  return joined;
}

bool starts_block(std::optional<Kind> open, Kind next) {
  return next == Kind::kCall || (next != Kind::kArguments && next != open);
}

std::vector<Block> blocks_of(const generation::Pieces& pieces) {
  std::vector<Block> blocks;
  for (auto first = pieces.begin(); first != pieces.end();) {
    const auto end = std::find_if(first + 1, pieces.end(), [&](const auto& piece) {
      return starts_block(first->kind, piece.kind);
    });
    blocks.push_back({*first, {first->kind == Kind::kCall ? first + 1 : first, end}});
    first = end;
  }
  return blocks;
}

void add_joined(Document& document, const generation::Pieces& pieces, Kind kind) {
  document.string(pieces.size(), [pieces, kind](std::size_t i) {
    return pieces[i].kind == kind ? pieces[i].text : "";
  });
}

const chat::Pieces& pieces_of(const generation::Event& event) {
  static const chat::Pieces kNone;
  if (const auto* token = std::get_if<generation::Token>(&event)) return token->pieces;
  return std::holds_alternative<End>(event) ? std::get<End>(event).pieces : kNone;
}

}  // namespace larder::gateway::api
