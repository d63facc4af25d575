// What a checkpoint's publisher says it is for, and how its inputs and results are to be treated.
// It follows from the settings and the small files beside them, so the gateway can read it too.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "shared/families/task.h"

namespace larder::checkpoint {
struct Checkpoint;
}

namespace larder::families {

// How the rows of an input become one.
enum class Pooling : std::uint8_t { kFirst, kMean, kMax, kLast };

struct Purpose {
  // The tokens whose logits score a pair, in a reranker that is a language model.
  struct Verdict {
    std::uint32_t yes = 0, no = 0;
  };

  Task task = Task::kGeneration;
  Pooling pooling = Pooling::kLast;
  std::optional<std::uint32_t> most_tokens;  // of an input, if the model could take more
  bool lowers_case = false;                  // before the tokenizer
  // By name: what goes before a text to embed, or a judge's instruction.
  std::map<std::string, std::string, std::less<>> prompts;
  std::string default_prompt;  // the text itself

  bool pools_prompt = true;
  bool normalises = false;  // an embedding, to a length of one

  bool squashes = false;  // a score, by a sigmoid
  bool is_judge = false;  // it is asked about a pair in Qwen3-Reranker's words
  std::optional<Verdict> verdict;
};

// That of a family that only generates, or that is unknown, is the default. Throws an Error that
// names the file and what is unsupported.
Purpose purpose_of(const checkpoint::Checkpoint& checkpoint);

// For families: what sentence-transformers' files, a classifier's config or a GGUF's pooling type
// declare. The task is kGeneration if they declare none.
Purpose declared_purpose(const checkpoint::Checkpoint& checkpoint);

}  // namespace larder::families
