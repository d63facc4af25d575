// tokenizer_driver PATH: a tokenizer on standard input and output, for the comparisons in Python.
// PATH is a GGUF, or a folder that needs only the tokenizer's files. A JSON list of requests is
// answered by a list:
//   {"text": "...", "add_special": false}  ->  the ids
//   {"texts": [one or two]}                ->  {"ids": [...], "types": [...]}, framed
//   {"ids": [...], "skip_special": false}  ->  the text
#include <exception>
#include <iostream>
#include <nlohmann/json.hpp>

#include "shared/checkpoint/checkpoint.h"
#include "shared/text/tokenizer.h"

namespace larder::text {
namespace {

Tokenizer load(const std::filesystem::path& path) {
  if (std::filesystem::is_directory(path)) {
    return Tokenizer(
        checkpoint::Checkpoint{.format = checkpoint::Format::kSafetensors, .path = path});
  }
  return Tokenizer(checkpoint::open(path, checkpoint::Vocabulary::kRead));
}

base::Json answer(const Tokenizer& tokenizer, const base::Json& request) {
  if (request.contains("texts")) {
    std::vector<std::vector<TokenId>> texts;
    for (const base::Json& text : request.at("texts"))
      texts.push_back(tokenizer.encode({text.get<std::string>(), {}}, AddSpecial::kNo));
    const Framed framed =
        texts.size() == 1 ? tokenizer.frame(texts[0]) : tokenizer.frame(texts.at(0), texts.at(1));
    return {{"ids", framed.ids}, {"types", framed.types}};
  }
  if (request.contains("text")) {
    return tokenizer.encode(
        {request.at("text").get<std::string>(), {}},
        request.value("add_special", false) ? AddSpecial::kYes : AddSpecial::kNo);
  }
  return tokenizer.decode(request.at("ids").get<std::vector<TokenId>>(),
                          request.value("skip_special", false) ? Specials::kSkip : Specials::kShow);
}

}  // namespace
}  // namespace larder::text

int main(int argc, char** argv) try {
  if (argc != 2) {
    std::cerr << "usage: tokenizer_driver PATH\n";
    return 2;
  }
  std::ios::sync_with_stdio(false);
  const larder::text::Tokenizer tokenizer = larder::text::load(argv[1]);
  larder::base::Json requests = larder::base::Json::parse(std::cin);
  for (larder::base::Json& request : requests) request = larder::text::answer(tokenizer, request);
  std::cout << requests.dump();  // throws on text that is not UTF-8, which no decoder may give
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
