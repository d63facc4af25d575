// One request, from its arrival to its last token. The scheduler owns it, on the main thread.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "services/compute/drafts/forecast.h"
#include "services/compute/drafts/trail.h"
#include "services/compute/grammar/constraint.h"
#include "services/compute/pooled_rows.h"
#include "services/compute/sequences/page_folder.h"
#include "services/compute/sequences/page_pool.h"
#include "services/compute/spans.h"
#include "shared/wire/messages.h"
#include "shared/wire/socket.h"

namespace larder::compute {

struct Request {
  Request(wire::Peer from, wire::Generate message, std::size_t context);

  bool wants_token() const { return !pooled && generate.tokens.size() < token_limit; }
  bool wants_score_at(std::size_t position) const {
    return generate.score_prompt && position > last_scored && position < generate.prompt_length &&
           generate.tokens[position] >= 0;
  }
  // The position of the next score, or the prompt's end. A span's rows have none.
  std::size_t next_scored() const {
    std::size_t position = last_scored + 1;
    while (const PromptSpan* span = spans.find(position)) position = span->end();
    return position;
  }
  std::size_t uncomputed() const { return generate.tokens.size() - sequence.committed; }
  bool is_prompt() const { return pooled || uncomputed() > 1; }  // or else it needs a decode step
  // How many of those, up to `most`, one step may take now.
  std::size_t ready_rows(std::size_t most = SIZE_MAX) const {
    if (is_whole) return uncomputed() <= most ? uncomputed() : 0;
    return spans.ready_rows(sequence.committed, std::min(uncomputed(), most));
  }
  // The fewest that a step can take.
  std::size_t least_rows() const {
    return is_whole ? uncomputed() : spans.least_rows(sequence.committed);
  }
  // Logits are not kept, so the positions that must give some are computed again.
  std::size_t most_reused() const {
    if (pooled) return is_whole ? 0 : std::min(pooled->next(), generate.tokens.size() - 1);
    return wants_score_at(next_scored()) ? next_scored() - 1 : generate.tokens.size() - 1;
  }
  // A step yields up to one token more than it has drafts. A failed step is retried without drafts.
  std::size_t most_drafts() const {
    return wants_token() && !runs_alone ? token_limit - generate.tokens.size() - 1 : 0;
  }
  // Its logits, or what is pooled in their place.
  bool wants_row(std::size_t position) const;
  // Whether a later request may well branch off here, so that a model's state is worth keeping.
  bool wants_snapshot_at(std::size_t position) const;

  wire::Peer peer;
  wire::Generate generate;  // its tokens grow with the answer
  std::size_t token_limit;

  Sequence sequence;
  Spans spans;
  std::unique_ptr<Constraint> constraint;  // if it has a grammar
  std::optional<PooledRows> pooled;
  bool is_whole = false;  // an encoder's input, which takes one step and is never committed
  Forecast forecast;
  Trail trail;
  std::size_t last_scored = 0;
  wire::Finished outcome;
  std::vector<PageName> saved_pages;          // found in the archive, and restored a turn at a time
  wire::Stage stage = wire::Stage::kWaiting;  // as the gateway has heard it
  std::size_t group = 0;                      // the choices of one call have the same
  std::optional<bool> is_saved;               // nearly all of its prompt, in the archive
  bool searched_archive = false;
  bool announced = false;     // the gateway has heard how much was reused
  bool runs_alone = false;    // a shared step failed, and it may be the cause
  bool awaits_drive = false;  // which is silent, so the others go on without it
  bool over = false;          // finished, failed or cancelled; it leaves at the end of the step
};

// Why compute cannot serve the request, if it cannot.
std::optional<std::string> refusal(const wire::Generate& request, std::size_t vocabulary,
                                   std::size_t context);

}  // namespace larder::compute
