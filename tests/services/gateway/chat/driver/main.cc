// Renders chat templates for the comparisons with jinja2. Each line of input is a JSON object with
// template, messages, tools, kwargs, add_generation_prompt, special_tokens and now (in seconds).
// With `adapt` the conversation is adapted as a request's is, and `keeps_reasoning` counts.
// Each line of output has text and from_request, or refused, or error.
#include <iostream>
#include <map>
#include <nlohmann/json.hpp>

#include "services/gateway/chat/chat_template.h"

namespace {

namespace chat = larder::gateway::chat;
using Json = nlohmann::ordered_json;

Json answer(const Json& job, std::map<std::string, chat::ChatTemplate>& loaded) {
  const chat::RenderInput input{
      &job.at("messages"),
      &job.at("tools"),
      &job.at("kwargs"),
      job.at("add_generation_prompt").get<bool>(),
      job.at("special_tokens").get<std::map<std::string, std::string>>(),
      std::chrono::system_clock::from_time_t(job.at("now").get<std::time_t>()),
      job.value("keeps_reasoning", false)};
  try {
    const auto& source = job.at("template").get_ref<const std::string&>();
    const chat::ChatTemplate& chat = loaded.try_emplace(source, source).first->second;
    const auto rendered = job.value("adapt", false) ? chat.render_adapted(input)
                                                    : chat::RenderedPrompt{chat.render(input)};
    Json spans = Json::array();
    for (const auto& span : rendered.from_request) spans.push_back({span.begin, span.end});
    return {{"text", rendered.text}, {"from_request", spans}};
  } catch (const chat::ConversationRefused& refusal) {
    return {{"refused", refusal.what()}};
  } catch (const chat::TemplateError& error) {
    return {{"error", error.what()}};
  }
}

}  // namespace

int main() {
  try {
    std::map<std::string, chat::ChatTemplate> loaded;
    for (std::string line; std::getline(std::cin, line);) {
      std::cout << answer(Json::parse(line), loaded) << '\n';
    }
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
