#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "services/gateway/chat/chat_template.h"

namespace larder::gateway::chat {
namespace {

// With a part for each letter: a digit is that image, and '~' is sound 9.
nlohmann::ordered_json message_of(const char* role, std::string_view letters) {
  nlohmann::ordered_json parts;
  for (const char letter : letters) {
    if (letter == '~') {
      parts.push_back({{"type", "audio"}, {"file", 9}});
    } else if (letter >= '0' && letter <= '9') {
      parts.push_back({{"type", "image"}, {"file", letter - '0'}});
    } else {
      parts.push_back({{"type", "text"}, {"text", std::string(1, letter)}});
    }
  }
  return {{"role", role}, {"content", parts}};
}

// `content` writes m.content. Each file's number comes out before its marker.
std::string with_files(const std::string& content, const nlohmann::ordered_json& messages,
                       std::optional<std::string> gap = {}) {
  const MediaMarkers markers{{{"<i>", "(<i>)", std::move(gap)}, {"<s>", "(<s>)"}}};
  const ChatTemplate chat("{% for m in messages %}{{ m.role }}:" + content + ";{% endfor %}",
                          std::nullopt, markers);
  RenderedPrompt prompt = chat.render_adapted({.messages = &messages});
  for (auto marker = prompt.markers.rbegin(); marker != prompt.markers.rend(); ++marker)
    prompt.text.insert(marker->at, std::to_string(marker->file));
  return prompt.text;
}

constexpr const char* kListsOnly =
    "{% for p in m.content %}{% if p.type == 'image' %}"
    "{% if m.role == 'system' %}{{ raise_exception('No') }}{% endif %}[<i>]"
    "{% elif p.type == 'text' %}{{ p.text }},{% endif %}{% endfor %}";

TEST(MediaParts, ATemplateWritesTheMarkersThatItCan) {
  EXPECT_EQ(with_files(kListsOnly, {message_of("system", "a0"), message_of("user", "ab2~c1")}),
            "system:a(0<i>),;user:a,b,[2<i>](9<s>)c,[1<i>];");
}

TEST(MediaParts, ATemplateOfListsGetsTextAsAList) {
  EXPECT_EQ(with_files(kListsOnly,
                       nlohmann::ordered_json::parse(R"([{"role": "user", "content": "Hi"}])")),
            "user:Hi,;");
}

TEST(MediaParts, ATemplateOfTextGetsTheMarkersInIt) {
  const nlohmann::ordered_json messages = {message_of("system", "0"), message_of("user", "ab1~")};
  EXPECT_EQ(with_files("{{ m.content | trim }}", messages), "system:(0<i>);user:a\nb(1<i>)(9<s>);");
  EXPECT_EQ(with_files("{{ m.content | tojson }}", messages),
            R"x(system:"(0<i>)";user:"a\nb(1<i>)(9<s>)";)x");
}

TEST(MediaParts, AModelsOwnGapStandsOnlyInMessagesWithImages) {
  const nlohmann::ordered_json messages = {message_of("system", "ab"), message_of("user", "0ab1")};
  EXPECT_EQ(with_files("{{ m.content }}", messages, "--"),
            "system:a\nb;user:(0<i>)--a--b--(1<i>);");
  EXPECT_EQ(with_files("{{ m.content }}", messages, ""), "system:a\nb;user:(0<i>)ab(1<i>);");
}

TEST(MediaParts, FilesMoveWithTheirMessages) {
  const nlohmann::ordered_json messages = {message_of("system", "a0"), message_of("user", "b1")};
  EXPECT_EQ(with_files("{{ messages[-loop.index].content }}", messages),
            "system:b(1<i>);user:a(0<i>);");
}

TEST(MediaParts, AMarkerTooManyOrTooFewIsRefused) {
  const auto messages = nlohmann::ordered_json::array({message_of("user", "a0")});
  EXPECT_THAT([&] { with_files("<i>{{ m.content }}", messages); },
              testing::ThrowsMessage<PartLeftOut>(testing::HasSubstr("<i> 2 times for 1 image")));
  EXPECT_THAT([&] { with_files("{{ m.content[:1] }}", messages); },
              testing::ThrowsMessage<PartLeftOut>(testing::HasSubstr("<i> 0 times for 1 image")));
}

}  // namespace
}  // namespace larder::gateway::chat
