#include "tests/services/gateway/harness.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <filesystem>
#include <random>

#include "shared/base/error.h"
#include "shared/text/definition.h"

namespace larder::gateway {
namespace {

constexpr std::chrono::seconds kPatience(60);  // only ever reached by a failing test

}  // namespace

generation::Model test_model(std::string_view chat_template) {
  text::Definition definition;
  definition.vocabulary.alphabet = text::Alphabet::kCharacters;
  definition.vocabulary.byte_fallback = true;
  for (int byte = 0; byte < 256; ++byte) {
    definition.vocabulary.tokens.push_back(fmt::format("<0x{:02X}>", byte));
  }
  for (const char* special : {"</s>", "<end>", "<s>"}) {
    const auto id = static_cast<wire::TokenId>(definition.vocabulary.tokens.size());
    definition.added.push_back({.id = id, .content = special, .special = true});
    definition.vocabulary.tokens.emplace_back(special);
  }
  definition.before_text = {kBos};
  return {.name = "tiny",
          .tokenizer = text::Tokenizer(std::move(definition)),
          .chat_template = chat::ChatTemplate(chat_template),
          .default_sampling = {.temperature = 0.6F, .top_k = 20},
          .stop_tokens = {kEos, kOtherEos}};
}

Client::Client(std::uint16_t port) : socket_(::socket(AF_INET, SOCK_STREAM, 0)) {
  const timeval timeout{.tv_sec = kPatience.count()};
  ::setsockopt(socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
  const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
  if (::connect(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    base::fail_errno("cannot connect");
  }
}

void Client::send(std::string_view bytes) {
  if (::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) != std::ssize(bytes)) {
    base::fail_errno("cannot send");
  }
}

Client& Client::ask(std::string_view path, std::string_view body, std::string_view headers) {
  send(fmt::format("{} {} HTTP/1.1\r\n{}Content-Length: {}\r\n\r\n{}",
                   body.empty() ? "GET" : "POST", path, headers, body.size(), body));
  return *this;
}

bool Client::fill() {
  std::array<char, 16384> bytes{};
  const ssize_t count = ::recv(socket_.get(), bytes.data(), bytes.size(), 0);
  if (count < 0) base::fail_errno("cannot receive");
  input_.append(bytes.data(), count);
  return count > 0;
}

std::string Client::take(std::size_t count) {
  while (input_.size() < count) {
    if (!fill()) base::fail("the connection was closed");
  }
  std::string taken = input_.substr(0, count);
  input_.erase(0, count);
  return taken;
}

std::string Client::take_through(std::string_view end) {
  while (input_.find(end) == std::string::npos) {
    if (!fill()) base::fail("the connection was closed");
  }
  return take(input_.find(end) + end.size());
}

Response Client::read_head() {
  const std::string head = take_through("\r\n\r\n");
  return {std::stoi(head.substr(head.find(' '))), head};
}

std::string Client::read_chunk() {
  std::string chunk = take(std::stoul(take_through("\r\n"), nullptr, 16));
  if (take(2) != "\r\n") base::fail("a chunk is longer than it says");
  return chunk;
}

Response Client::read() {
  constexpr std::string_view kLength = "Content-Length: ";
  Response response = read_head();
  if (const std::size_t at = response.head.find(kLength); at != std::string::npos) {
    response.body = take(std::stoul(response.head.substr(at + kLength.size())));
    return response;
  }
  for (std::string chunk = read_chunk(); !chunk.empty(); chunk = read_chunk()) {
    response.body += chunk;
  }
  return response;
}

std::string Client::read_until_closed() {
  while (fill()) continue;
  return take(input_.size());
}

ScriptedService::ScriptedService(const std::string& endpoint, const wire::Message& status)
    : server_(endpoint) {
  expect<wire::StatusQuery>();
  send(status);
}

wire::Message ScriptedService::receive() {
  server_.wait(kPatience);
  const auto received = server_.try_receive();
  if (!received) base::fail("the gateway sent nothing");
  peer_ = received->peer;
  return received->message;
}

void ScriptedService::send(const wire::Message& message) {
  if (!server_.send(peer_, message)) base::fail("the gateway has gone");
}

void ScriptedService::say(const wire::Generate& request, std::string_view bytes) {
  std::uint32_t position = request.tokens.size();
  for (const unsigned char byte : bytes) send(wire::Token{request.id, position++, byte, -0.5F});
}

Harness::Harness(Limits limits, const std::vector<std::string>& api_keys,
                 std::chrono::milliseconds loader_poll)
    : instance_(fmt::format("test-{:x}", std::random_device()())),
      listener_(base::listen_on("127.0.0.1", 0)) {
  instance_.create_folder();
  limits.links.loader_poll = loader_poll;
  auto served = std::make_shared<Served>(
      loop_, instance_, std::make_shared<Frontend>(loop_, test_model(), 0), limits.links);
  gateway_ = std::make_unique<Gateway>(loop_, listener_, instance_,
                                       base::ServerOptions{.api_keys = api_keys},
                                       one_model({.name = "tiny"}, std::move(served)), limits);
  gateway_->server().open();
  thread_ = std::thread([this] { loop_.run(); });
}

Harness::~Harness() {
  loop_.stop();
  thread_.join();
  std::error_code ignored;
  std::filesystem::remove_all(instance_.folder(), ignored);
}

void Harness::start_services() {
  loader.emplace(instance_.endpoint("loader"), wire::LoaderStatus{.pid = 11});
  start_compute();
}

void Harness::start_compute() {
  compute.emplace(instance_.endpoint("compute"),
                  wire::ComputeStatus{12, "avx2", 3, kContext, kVocabulary, 4});
  await_status(200, "/health");
}

void Harness::kill_compute() {
  compute.reset();
  await_status(503, "/health");
}

Client Harness::ask(std::string_view path, std::string_view body, std::string_view headers) const {
  Client client = connect();
  client.ask(path, body, headers);
  return client;
}

void Harness::await_status(int status, std::string_view path, std::string_view body) const {
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (ask(path, body).read().status != status) {
    if (std::chrono::steady_clock::now() > deadline) base::fail("{} never gave {}", path, status);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace larder::gateway
